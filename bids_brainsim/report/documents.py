"""The documents that go with a synthetic dataset."""

from pathlib import Path

from bids_brainsim.dataset.text import write_json
from bids_brainsim.report.facts import Facts


def write_documents(root: Path, facts: Facts) -> None:
    (root / "README").write_text(
        f"# {facts.name}\n\nNo image here is a scan of a person, but the dataset is not anonymous: it may reveal who "
        f"was in the source cohort, and that cohort's data-use agreement may still apply.\n\n{facts.evaluation}\n",
        encoding="utf-8",
    )
    if facts.evaluation.figures or facts.portrait:
        (root / "docs").mkdir(exist_ok=True)
        write_json(root / "docs/evaluation.json", facts.evaluation.to_json())
