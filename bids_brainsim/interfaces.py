"""Nipype interfaces over the public functions.

`Synthesize` is the whole job in one node, which keeps real images off the disk. The others split it into jobs that
share a work folder.
"""

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bids_brainsim import job
from bids_brainsim.errors import explained
from bids_brainsim.io.work_folder import key_of, work_store
from bids_brainsim.loading import CohortReader
from bids_brainsim.publishing import DatasetWriter, SyntheticDataset
from bids_brainsim.settings import Settings

FILE_INPUTS: tuple[str, ...] = (
    "bids_dir",
    "output_dir",
    "labels",
    "mask",
    "reference_mask",
    "design",
    "from_model",
    "atlas",
    "template",
    "lesion_map",
)
# Nipype turns an exception into text. A failed node leaves it in this file, for its message and exit code.
FAILURE = "failure.pickle"


@contextmanager
def offline() -> Iterator[None]:
    """Otherwise Nipype asks a server for its latest version as it is imported, and as an interface is made."""
    already_told = "NIPYPE_NO_ET" in os.environ
    os.environ.setdefault("NIPYPE_NO_ET", "1")
    try:
        yield
    finally:
        if not already_told:
            del os.environ["NIPYPE_NO_ET"]


with offline():
    from nipype.interfaces.base import (
        BaseInterfaceInputSpec,
        Directory,
        File,
        InputMultiObject,
        SimpleInterface,
        TraitedSpec,
        traits,
    )


class _Absolute:
    """Takes a relative path from the caller's folder, as a node runs in another."""

    def validate(self, owner: Any, name: str, value: Any) -> Any:
        return super().validate(owner, name, str(Path(value).absolute()))  # type: ignore[misc]


class _InputFile(_Absolute, File): ...


class _Folder(_Absolute, Directory): ...


class JobInputSpec(BaseInterfaceInputSpec):
    bids_dir = _Folder(mandatory=True, desc="the dataset of registered images")
    output_dir = _Folder(mandatory=True, hash_files=False, desc="where the synthetic dataset goes")
    labels = _InputFile(desc="a table of classes, or the raw BIDS folder that holds the tables")
    mask = _InputFile(desc="the voxels to model")
    reference_mask = InputMultiObject(
        _InputFile(), desc="the region for reference normalization, or one for each tracer"
    )
    design = _InputFile(desc="a table of the subjects to draw")
    from_model = _InputFile(desc="a saved model to draw from")
    atlas = _InputFile(desc="a label image of the regions to audit")
    template = _InputFile(desc="a public image like the scans, for the private model")
    lesion_map = _InputFile(desc="where lesions lie")
    options = traits.Dict(traits.Str, usedefault=True, nohash=True, desc="any other keywords of synthesize")


class StepInputSpec(JobInputSpec):
    chunk = traits.Tuple(traits.Int(0), traits.Int(1), usedefault=True, desc="this job's share, and how many there are")
    fit_file = File(exists=True, desc="the fitted and audited simulator, from FitModel")
    earlier_files = traits.List(File, nohash=True, desc="what the jobs of the step before wrote")


class DatasetOutputSpec(TraitedSpec):
    output_dir = Directory(exists=True, desc="the synthetic BIDS derivatives dataset")
    participants_file = File(exists=True, desc="the class and covariates of each subject")
    report_file = File(exists=True, desc="the HTML report, unless evaluate is none")
    model_file = File(exists=True, desc="the saved model, if save_model is given")
    internal_report_file = File(exists=True, desc="the page that shows real scans, if internal_report is given")
    summary = traits.Str(desc="what was done, in a few lines")


class StepOutputSpec(TraitedSpec):
    out_files = traits.List(File, desc="what this job wrote")
    fit_file = File(exists=True, desc="the fitted and audited simulator, which holds real voxels")


class _JobInterface(SimpleInterface):
    """Runs `_run_job` on the options. Nipype's cache trusts file dates, so resuming is left to the work folder."""

    input_spec = StepInputSpec
    output_spec = StepOutputSpec
    _always_run = True

    def __init__(self, **inputs: Any) -> None:
        with offline():
            super().__init__(**inputs)

    def _run_job(self, options: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def _run_interface(self, runtime: Any) -> Any:
        files = {name: value for name, value in self.inputs.get_traitsfree().items() if name in FILE_INPUTS}
        try:
            self._results = self._run_job({**self.inputs.options, **files})
        except Exception as error:
            with suppress(OSError):
                Path(runtime.cwd, FAILURE).write_bytes(pickle.dumps(explained(error)))
            raise
        return runtime

    def _writer(self, settings: Settings) -> DatasetWriter:
        with work_store(settings.resources.work_dir) as kept:
            assert kept is not None
            simulator = kept[Path(self.inputs.fit_file).name].set_params(n_jobs=settings.resources.nprocs)
        return DatasetWriter(simulator, settings.order, settings.destination)


class Synthesize(_JobInterface):
    """Read, fit, audit and write, as `bids_brainsim.synthesize` does."""

    input_spec = JobInputSpec
    output_spec = DatasetOutputSpec

    def _run_job(self, options: dict[str, Any]) -> dict[str, Any]:
        return _outputs_of(job.synthesize(**options))


class CheckScans(_JobInterface):
    """The participant level: check and normalize scans, and print a verdict on each."""

    output_spec = DatasetOutputSpec

    def _run_job(self, options: dict[str, Any]) -> dict[str, Any]:
        return {"summary": job.check_scans(Settings.of(options))}


class PrepareScans(_JobInterface):
    """Normalize a share of the scans into the work folder. The next step reports any that are unusable."""

    def _run_job(self, options: dict[str, Any]) -> dict[str, Any]:
        settings, (chunk, n_chunks) = Settings.of(options), self.inputs.chunk
        with work_store(settings.resources.work_dir) as kept:
            if options.get("analysis_level") == "participant":
                reader = CohortReader(settings.query, settings.resources, kept, with_classes=False)
            else:
                reader = job.checked_reader(settings, kept)
                job.checked_atlases(settings, reader)
            return {"out_files": list(map(str, reader.prepare(chunk, n_chunks)))}


class FitModel(_JobInterface):
    """Fit and audit the model, and open the staging folder if it may be published."""

    def _run_job(self, options: dict[str, Any]) -> dict[str, Any]:
        settings = Settings.of(options)
        with job.running(settings), work_store(settings.resources.work_dir) as kept:
            assert kept is not None
            simulator, key = job.audited_simulator(settings), key_of("handover", settings.destination.output_dir)
            DatasetWriter(simulator, settings.order, settings.destination).begin()
            kept[key] = simulator
        return {"fit_file": str(kept.folder / key)}


class DrawSubjects(_JobInterface):
    """Draw a share of the subjects into the staging folder."""

    def _run_job(self, options: dict[str, Any]) -> dict[str, Any]:
        return {"out_files": list(map(str, self._writer(Settings.of(options)).write_subjects(*self.inputs.chunk)))}


class PublishDataset(_JobInterface):
    """Add the tables and the report to the staged subjects, and move the dataset into place."""

    output_spec = DatasetOutputSpec

    def _run_job(self, options: dict[str, Any]) -> dict[str, Any]:
        with job.running(settings := Settings.of(options)):
            dataset = self._writer(settings).publish()
        Path(self.inputs.fit_file).unlink()
        return _outputs_of(dataset)


def _outputs_of(dataset: SyntheticDataset) -> dict[str, str]:
    outputs = {
        "output_dir": dataset.output_dir,
        "participants_file": dataset.output_dir / "participants.tsv",
        "report_file": dataset.report,
        "model_file": dataset.saved_model,
        "internal_report_file": dataset.internal_report,
        "summary": dataset,
    }
    return {name: str(value) for name, value in outputs.items() if value}
