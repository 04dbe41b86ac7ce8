"""The synthetic dataset's README."""

from bids_brainsim.report.facts import Facts
from bids_brainsim.report.wording import CAUTION, class_rows, counted, escaped, summary_of


def readme(facts: Facts) -> str:
    subjects = counted(sum(facts.counts.values()), "synthetic subject")
    opening = f"A BIDS derivatives dataset of {subjects}, drawn from a statistical model of a real cohort."
    lines = [
        f"# {escaped(facts.name)}",
        "",
        escaped(" ".join([opening, *facts.notes])),
        "",
        f"**{CAUTION}**",
        "",
        "## Verdict",
        "",
        *(
            f"- **{topic.capitalize()}: {level}.** {escaped(text)}"
            for topic, (level, text) in facts.evaluation.verdicts.items()
        ),
        "",
        "## Contents",
        "",
        "| Class | Synthetic subjects | Real scans modelled |",
        "|---|---|---|",
        *(f"| {escaped(name)} | {synthetic} | {real} |" for name, synthetic, real in class_rows(facts)),
        "",
        *(f"- {label}: {escaped(text)}" for label, text in summary_of(facts).items()),
        "",
        "## Further reading",
        "",
        *(["- `docs/report.html`: the evaluation, with pictures. It opens offline."] if facts.portrait else []),
        *(["- `docs/evaluation.json`: the evaluation's figures."] if facts.was_evaluated else []),
        "- `docs/methods.md`: how the images were made, and what to cite.",
        "- `code/settings.json`: the options of the run.",
    ]
    return "\n".join(lines) + "\n"
