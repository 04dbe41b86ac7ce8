"""The Nipype graph, and running it."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from bids_brainsim.io.bids.finding import require_folder
from bids_brainsim.io.derivatives.staging import claimed
from bids_brainsim.workflow import auditing, fitting, reading, saving, writing
from bids_brainsim.workflow.interface import FAILURE, MapNode, Node, Step, Workflow
from bids_brainsim.workflow.plugins import Plugin, plugin_for
from bids_brainsim.workflow.run import Run, started
from bids_brainsim.workflow.runners import runner_for
from bids_brainsim.workflow.settings import Settings


def init_brainsim_wf(run: Run, plugin: Plugin) -> Workflow:
    """select -> prepare (chunks) -> fit -> evaluate -> stage -> synthesize (chunks) -> publish."""
    workflow = Workflow("brainsim", base_dir=str(run.scratch))
    workflow.config["execution"] |= {
        "crashdump_dir": str(run.scratch),
        "crashfile_format": "txt",
        "create_report": False,
        "stop_on_first_crash": True,
        "poll_sleep_duration": plugin.poll_seconds,
        "job_finished_timeout": plugin.job_finished_timeout,
    }

    def add(function: Callable[..., object], **sources: Node) -> Any:
        step = Step(function, run=run)
        if "chunk" in step.parameters:
            node = MapNode(step, iterfield="chunk", name=function.__name__)
            node.inputs.chunk = [(number, plugin.chunks) for number in range(plugin.chunks)]
        else:
            node = Node(step, name=function.__name__, run_without_submitting=True)
        for name, source in sources.items():
            workflow.connect(source, "result", node, name)
        return node

    if run.settings.from_model:
        approved = add(saving.restore)
    else:
        plan = add(reading.select)
        prepared = add(reading.prepare, plan=plan)
        if run.settings.analysis_level == "participant":
            add(reading.give_verdicts, plan=plan, prepared=prepared)
            return workflow
        approved = add(auditing.evaluate, plan=plan, fitted=add(fitting.fit, plan=plan, prepared=prepared))
    dataset = add(writing.stage, approved=approved)
    add(writing.publish, approved=approved, dataset=dataset, written=add(writing.synthesize, dataset=dataset))
    return workflow


def execute(settings: Settings) -> str:
    """Do the whole job, and return its summary."""
    plugin = plugin_for(settings)
    group = settings.analysis_level == "group"
    if group:
        saving.require_savable(settings)
    if settings.output_dir.is_relative_to(settings.query.bids_dir) and not settings.from_model:
        require_folder(settings.query.bids_dir)  # Making OUTPUT_DIR would make a missing input.
    output = claimed(settings.output_dir, settings.overwrite, settings.work_dir is not None) if group else nullcontext()
    with output, started(settings, plugin.threads) as run:
        try:
            with runner_for(plugin, run) as runner:
                graph = init_brainsim_wf(run, plugin).run(runner)
        except Exception as error:
            raise (run.failure or run.results.get(FAILURE) or error) from None
        (last,) = (node for node in graph if graph.out_degree(node) == 0)
        return str(run.results.get(last.result.outputs.result))
