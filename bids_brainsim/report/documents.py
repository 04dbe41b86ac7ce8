"""The documents that go with a synthetic dataset."""

from pathlib import Path

from bids_brainsim.dataset.text import write_json
from bids_brainsim.report.facts import Facts
from bids_brainsim.report.methods import methods_of
from bids_brainsim.report.readme import readme


def write_documents(root: Path, facts: Facts) -> None:
    docs, methods = root / "docs", methods_of(facts)
    docs.mkdir(exist_ok=True)
    (root / "README").write_bytes(readme(facts).encode())
    (docs / "methods.md").write_bytes(methods.markdown().encode())
    if facts.was_evaluated:
        write_json(docs / "evaluation.json", facts.evaluation.to_json())
    if facts.portrait:
        from bids_brainsim.report.page import page

        (docs / "report.html").write_bytes(page(facts, facts.portrait, methods).encode())
