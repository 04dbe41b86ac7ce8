"""Helpers for the tests of trees, labels and images."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from support import LABELS, describe, images_in, make_dataset, save, subject, synthesize, volumes

SCANS = volumes()
DECOYS = volumes(seed=1)
ROWS = [(subject(number), label) for number, label in enumerate(LABELS)]


@cache
def clean_images(normalization):
    """What the clean dataset gives."""
    with tempfile.TemporaryDirectory() as folder:
        synthesize(make_dataset(Path(folder, "in")), Path(folder, "out"), "--normalization", normalization)
        return images_in(Path(folder, "out"))


def assert_clean(output, normalization="max", tolerance=1e-4):
    expected = clean_images(normalization)
    np.testing.assert_allclose(images_in(output), expected, atol=tolerance * expected.max())


def write_table(path, header, rows, delimiter="\t"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(delimiter.join(map(str, row)) + "\n" for row in (header, *rows)), encoding="utf-8")
    return path


def add_images(root, pattern, images=SCANS, sidecar=None):
    """An image for each person, at `pattern` with {s} for the id."""
    describe(root)
    return [save(root / pattern.format(s=subject(n)), image, sidecar=sidecar) for n, image in enumerate(images)]


def add_participants(root):
    return write_table(root / "participants.tsv", ["participant_id", "group"], ROWS)


def list_images(root, paths):
    """A --labels table with an image column."""
    rows = [(*row, path.relative_to(root)) for row, path in zip(ROWS, paths, strict=True)]
    return write_table(root / "scans.csv", ["participant_id", "group", "image"], rows, ",")
