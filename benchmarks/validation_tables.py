"""Print evaluation.json files as Markdown tables.

python benchmarks/validation_tables.py FDG=out/docs/evaluation.json [[NAME=]FILE ...]
"""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from bids_brainsim.evaluation.results import METRICS

Json = dict[str, Any]
MEASURES = ("accuracy", "sensitivity", "specificity")


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    if rows := list(rows):
        for row in (header, ["---"] * len(header), *rows):
            cells = ("-" if cell is None else f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row)
            print("|", " | ".join(cells), "|")
        print()


def pair(row: Json) -> str:
    return f"{row['positive']} v {row['negative']}"


def print_figures(runs: dict[str, Json]) -> None:
    def cell(figure: Json | None) -> str | None:
        return "{value:.2f} ({low:.2f} to {high:.2f}) / {real:.2f}".format(**figure) if figure else None

    rows = [[one.title, *(cell(run["figures"].get(key)) for run in runs.values())] for key, one in METRICS.items()]
    for topic in ("realism", "use", "privacy"):
        rows.append([f"Verdict on {topic}", *(run["verdicts"][topic]["level"] for run in runs.values())])
    table(["Synthetic (95% interval) / real", *runs], rows)
    for name, run in runs.items():
        if run["reason"]:
            print(f"{name}: {run['reason']}\n")


def print_experiments(tables: Json) -> None:
    titles = {
        "real": "Real",
        "trained_on_synthetic": "Trained on synthetic",
        "tested_on_synthetic": "Tested on synthetic",
    }
    scores = []
    for key, title in titles.items():
        for row in tables.get(key, []):
            used = row.get("L")
            name = title if used is None else "Resubstitution" if used == "resubstitution" else f"{title}, L = {used}"
            scores.append([pair(row), name, *("{:.2f} ({:.2f})".format(*row[measure]) for measure in MEASURES)])
    table(["Classes", "Experiment", "Accuracy (SD)", "Sensitivity", "Specificity"], sorted(scores, key=lambda r: r[0]))
    for key, axis in (("by_components", "L"), ("by_size", "N")):
        curves: dict[str, dict[int, float]] = {}
        for row in tables.get(key, []):
            curves.setdefault(pair(row), {})[row[axis]] = row["accuracy"][0]
        steps = next(iter(curves.values()), {})
        table([f"Accuracy at {axis} =", *steps], ([name, *curve.values()] for name, curve in curves.items()))
    table(
        ["Classes", "Significant voxels, real", "Synthetic", "Dice", "r of t-maps", "Shuffled, real", "Synthetic"],
        (
            [pair(maps), maps["real_voxels"], maps["synthetic_voxels"], maps["dice"], maps["correlation"]]
            + [control[origin] for origin in ("real", "synthetic")]
            for maps, control in zip(tables["t_maps"], tables.get("shuffled", []), strict=True)
        ),
    )
    table(
        ["Real v synthetic", "Significant voxels", "Balanced accuracy"],
        ([row["class"], row["voxels"], row["balanced_accuracy"]] for row in tables["real_against_synthetic"]),
    )


def main(arguments: Sequence[str]) -> None:
    named = (argument.split("=", 1) for argument in arguments)
    runs = {parts[0]: json.loads(Path(parts[-1]).read_bytes()) for parts in named}
    print_figures(runs)
    for name, run in runs.items():
        if run["experiments"]:
            print(f"### {name}\n")
            print_experiments(run["experiments"])


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
