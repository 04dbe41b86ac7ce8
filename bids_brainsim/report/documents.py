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
        from bids_brainsim.report.page import page

        (docs / "report.html").write_bytes(page(run_info, run_info.report_maps, methods).encode())
