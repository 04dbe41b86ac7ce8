"""The Nipype workflow, to run alone or to embed in another. Importing it changes none of Nipype's settings."""

import inspect
from pathlib import Path
from typing import Any

from bids_brainsim import interfaces
from bids_brainsim.docstrings import fill_doc
from bids_brainsim.errors import UsageError
from bids_brainsim.interfaces import FILE_INPUTS, offline
from bids_brainsim.job import synthesize
from bids_brainsim.settings import Resources, build, normalized_options, require_level
from bids_brainsim.simulator import seed_from

with offline():
    from nipype import IdentityInterface, Merge, Node, Workflow

OUTPUTS = ("output_dir", "participants_file", "report_file", "model_file", "internal_report_file", "summary")


def init_brainsim_wf(
    *,
    name: str = "brainsim_wf",
    analysis_level: str = "group",
    chunks: int | None = None,
    threads: int = 1,
    **options: Any,
) -> Workflow:
    """Build the workflow. It also takes every keyword of `bids_brainsim.synthesize`.

    ``inputnode`` has ``bids_dir`` and ``output_dir``, and the optional files ``labels``, ``mask``, ``reference_mask``,
    ``design``, ``from_model``, ``atlas``, ``template`` and ``lesion_map``. ``outputnode`` has ``output_dir``,
    ``participants_file``, ``report_file``, ``model_file``, ``internal_report_file`` and ``summary``.

    Parameters
    ----------
    name : str, default "brainsim_wf"
        The workflow's name.
    analysis_level : {"group", "participant"}, default "group"
        ``"participant"`` only checks and normalizes the scans.
    chunks : int, optional
        Split reading, and then drawing, into this many jobs, which need a `work_dir`. By default one node does all.
    threads : int, default 1
        Threads in each of those jobs.

    Returns
    -------
    nipype.Workflow
    """
    require_level(analysis_level)
    inspect.signature(synthesize).bind_partial(**options)
    # Settled here, so that every job agrees with the others.
    options = normalized_options(options | vars(build(Resources, options)) | {"seed": seed_from(options.get("seed"))})
    if chunks and "work_dir" not in options:
        raise UsageError("Splitting the work into jobs needs a --work-dir that every job can reach. Give one.")
    files = {key: options.pop(key) for key in FILE_INPUTS if isinstance(options.get(key), Path)}
    if "layout" in options:
        raise UsageError("A workflow's nodes cannot share a BIDSLayout. Give its root as bids_dir.")
    workflow = Workflow(name)
    with offline():
        inputnode = Node(IdentityInterface(list(FILE_INPUTS), mandatory_inputs=False, **files), "inputnode")
        outputnode = Node(IdentityInterface(list(OUTPUTS), mandatory_inputs=False), "outputnode")

    def step(interface: Any, step_name: str, **sources: tuple[Node, str]) -> Node:
        """Beside chunked jobs, a step runs in the submitting process."""
        node = Node(interface(options=options), step_name, run_without_submitting=bool(chunks))
        return connected(node, **sources)

    def connected(node: Node, **sources: tuple[Node, str]) -> Node:
        for field, source in ({key: (inputnode, key) for key in FILE_INPUTS} | sources).items():
            workflow.connect(*source, node, field)
        return node

    def jobs(interface: Any, step_name: str, **sources: tuple[Node, str]) -> tuple[Node, str]:
        """A node for each chunk. A MapNode would queue once more to gather them, and then run them all again."""
        own = options | {"nprocs": threads, "analysis_level": analysis_level}
        with offline():
            merge = Node(Merge(chunks), f"{step_name}_done", run_without_submitting=True)
        for chunk in range(chunks or 0):
            node = Node(interface(options=own, chunk=(chunk, chunks)), f"{step_name}_{chunk + 1}")
            workflow.connect(connected(node, **sources), "out_files", merge, f"in{chunk + 1}")
        return merge, "out"

    reads = chunks and "from_model" not in files
    prepared = {"earlier_files": jobs(interfaces.PrepareScans, "prepare")} if reads else {}
    if analysis_level == "participant":
        last = step(interfaces.CheckScans, "check", **prepared)
    elif chunks:
        fit_file = step(interfaces.FitModel, "fit", **prepared), "fit_file"
        drawn = jobs(interfaces.DrawSubjects, "draw", fit_file=fit_file)
        last = step(interfaces.PublishDataset, "publish", fit_file=fit_file, earlier_files=drawn)
    else:
        last = step(interfaces.Synthesize, "synthesize")
    workflow.connect([(last, outputnode, [(field, field) for field in OUTPUTS])])
    return workflow


# help() shows each of synthesize's options by name, with its type and its meaning.
_own, _shared = inspect.signature(init_brainsim_wf), inspect.signature(synthesize).parameters.values()
_keywords = [
    one.replace(kind=one.KEYWORD_ONLY, default=None if one.default is one.empty else one.default) for one in _shared
]
init_brainsim_wf.__signature__ = _own.replace(parameters=[*list(_own.parameters.values())[:-1], *_keywords])  # type: ignore[attr-defined]
fill_doc(init_brainsim_wf)
