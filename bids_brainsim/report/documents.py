"""The documents of a synthetic dataset: its README, methods text, privacy statement, evaluation and report."""

from pathlib import Path

from bids_brainsim.io.files import write_json
from bids_brainsim.report.methods import methods_of
from bids_brainsim.report.run_info import RunInfo
from bids_brainsim.report.statement import statement
from bids_brainsim.report.wording import (
    LEFT_OUT,
    cards_of,
    caution,
    class_table,
    escaped,
    source_word,
    subjects_of,
    summary_of,
)


def write_documents(root: Path, run_info: RunInfo) -> None:
    docs, methods = root / "docs", methods_of(run_info.tracers)
    docs.mkdir(exist_ok=True)
    (root / "README").write_bytes(readme(run_info).encode())
    (docs / "methods.md").write_bytes(methods.markdown().encode())
    (docs / "privacy.md").write_bytes(statement(run_info).encode())
    if run_info.was_evaluated:
        write_json(docs / "evaluation.json", run_info.evaluation.to_json())
    if run_info.report_maps:
        (docs / "report.html").write_bytes(report_page(run_info).encode())


def report_page(run_info: RunInfo, internal: bool = False) -> str:
    """The report's HTML. `run_info` must have `report_maps`, and only an `internal` page is given the real ones."""
    from bids_brainsim.report.page import page

    return page(run_info, internal)


def readme(run_info: RunInfo) -> str:
    subjects, source = subjects_of(run_info), source_word(run_info)
    opening = f"A BIDS derivatives dataset of {subjects}, drawn from a statistical model of a {source} cohort."
    lines = [
        f"# {escaped(run_info.name)}",
        "",
        escaped(" ".join([opening, *run_info.notes])),
        "",
        f"**{caution(run_info)}**",
        "",
        *(line for one in run_info.tracers for line in _about(one)),
        "## Further reading",
        "",
        *(["- `docs/report.html`: the evaluation, with pictures. It opens offline."] if run_info.report_maps else []),
        *(["- `docs/evaluation.json`: the evaluation's figures."] if run_info.was_evaluated else []),
        "- `docs/privacy.md`: what the dataset may reveal of its source, and the terms of its use.",
        "- `docs/methods.md`: how the images were made, and what to cite.",
        "- `code/settings.json`: the options of the run.",
    ]
    return "\n".join(lines) + "\n"


def _about(run_info: RunInfo) -> list[str]:
    """The README's lines on one tracer."""
    of = f": {escaped(run_info.tracer)}" if run_info.tracer else ""
    header, *rows = (f"| {' | '.join(map(escaped, row))} |" for row in class_table(run_info))
    return [
        f"## Verdict{of}",
        "",
        *(
            f"- **{topic.capitalize()}: {card.level}.** {escaped(card.text)} {escaped(card.advice)}"
            for topic, card in cards_of(run_info).items()
        ),
        "",
        *(
            [f"## {LEFT_OUT}{of}", "", *(f"- {escaped(one)}" for one in run_info.left_out), ""]
            if run_info.left_out
            else []
        ),
        f"## Contents{of}",
        "",
        header,
        "|---" * (header.count("|") - 1) + "|",
        *rows,
        "",
        *(f"- {label}: {escaped(text)}" for label, text in summary_of(run_info).items()),
        "",
    ]
