"""The documents that go with a synthetic dataset."""

from pathlib import Path

from bids_brainsim.io.text import write_json
from bids_brainsim.report.methods import methods_of
from bids_brainsim.report.readme import readme
from bids_brainsim.report.run_info import RunInfo


def write_documents(root: Path, run_info: RunInfo) -> None:
    docs, methods = root / "docs", methods_of(run_info)
    docs.mkdir(exist_ok=True)
    (root / "README").write_bytes(readme(run_info).encode())
    (docs / "methods.md").write_bytes(methods.markdown().encode())
    if run_info.was_evaluated:
        write_json(docs / "evaluation.json", run_info.evaluation.to_json())
    if run_info.report_maps:
        (docs / "report.html").write_bytes(report_page(run_info).encode())


def report_page(run_info: RunInfo) -> str:
    """The report's HTML. `run_info` must have `report_maps`."""
    from bids_brainsim.report.page import page

    assert run_info.report_maps is not None
    return page(run_info, run_info.report_maps, methods_of(run_info))
