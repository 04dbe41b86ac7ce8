"""What every output promises: validity, no real record, and the same images from the same seed."""

import gzip
import json
import unicodedata

import nibabel as nib
import numpy as np
import pytest
from support import (
    AFFINE,
    QUICK,
    SHAPE,
    SIDECAR,
    image_paths,
    images_in,
    make_dataset,
    participants,
    scan_path,
    sidecars_in,
    snapshot,
    subject,
    synthesize,
    validator_issues,
    volumes,
)

from bids_brainsim import __version__

AWKWARD = ["early AD", "../MCI/AD", "Démence 痴呆", 'it\'s "mild"', "<b>&amp;</b>", "a=1", "100%s {x}"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("plain")
    synthesize(make_dataset(root / "in"), root / "out", "--nprocs", 1)
    return root


def test_images_and_sidecars(root):
    for path in image_paths(root / "out"):
        image = nib.load(path)
        assert (image.shape, image.get_data_dtype()) == (SHAPE, np.float32)
        np.testing.assert_array_equal(image.affine, AFFINE)
    sidecars = sidecars_in(root / "out")
    assert [(each["Class"], each["Draw"]) for each in sidecars] == [(c, k) for c in ("AD", "NOR") for k in range(1, 7)]
    assert [each["Class"] for each in sidecars] == [row["group"] for row in participants(root / "out")]
    fixed = {"Model": "mvn", "L": 3, "Seed": 0, "Synthetic": True, "IntensityNormalization": "max"}
    fixed |= {"SoftwareVersion": __version__, "ModelDigest": sidecars[0]["ModelDigest"]}
    assert all(fixed.items() <= each.items() for each in sidecars)


def test_awkward_class_names_stay_text_and_the_validator_finds_nothing(output, tmp_path):
    quoted = ['"' + name.replace('"', '""') + '"' if '"' in name else name for name in AWKWARD]
    dataset = make_dataset(tmp_path / "in ü 'x' %s [1]", quoted * 3)
    (given := tmp_path / "given.json").write_text(json.dumps({"Authors": ["A", "B"], "License": "CC0"}))
    counts = [f"{unicodedata.normalize('NFD', name)}=1" for name in AWKWARD]
    options = ["--min-class-size", 3, "--dataset-description", given, "-w", tmp_path / "wörk [2] *"]
    result = synthesize(dataset, output, *options, "-n", *counts[:3], "-n", *counts[3:])
    assert [row["group"] for row in participants(output)] == sorted(AWKWARD)
    assert [each["Class"] for each in sidecars_in(output)] == sorted(AWKWARD)
    assert set(json.loads((output / "participants.json").read_bytes())["group"]["Levels"]) == set(AWKWARD)
    assert all(name in result.out for name in AWKWARD)
    assert all(name.isascii() and " " not in name for name in snapshot(output))
    assert validator_issues(output) == set()


def test_no_real_id_or_path_is_in_any_byte(output, tmp_path):
    sidecar = SIDECAR | {"Sources": ["secret"], "PatientName": "secret", "Description": "secret"}
    dataset = make_dataset(tmp_path / "secret", sidecar=sidecar, columns={"name": ["secret"] * 12})
    for number, volume in enumerate(volumes()):
        image = nib.Nifti1Image(volume, AFFINE)
        for field in ("descrip", "aux_file", "db_name", "intent_name"):
            image.header[field] = b"secret"
        image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"secret"))
        image.to_filename(scan_path(dataset, number))
    options = ["--labels", dataset / "participants.tsv", "--mask", scan_path(dataset, 0), "-w", tmp_path / "work"]
    synthesize(dataset, output, *options, "--participant-label", *map(subject, range(11)))
    for name, content in snapshot(output).items():
        everything = name.encode() + content + (gzip.decompress(content) if name.endswith(".gz") else b"")
        assert not [word for word in ("secret", "real0", tmp_path.name) if word.encode() in everything], name


def test_the_same_seed_gives_the_same_bytes_from_any_folder(root, dataset, output):
    synthesize(dataset, output, "--nprocs", 1)
    assert snapshot(output) == snapshot(root / "out")
    assert all(path.read_bytes()[3:8] == bytes(5) for path in image_paths(output)), "gzip holds a name or a time"


def test_a_drawn_seed_is_recorded(root, tmp_path):
    synthesize(
        root / "in", tmp_path / "drawn", base=[*QUICK[: QUICK.index("--seed")], *QUICK[QUICK.index("--seed") + 2 :]]
    )
    synthesize(root / "in", tmp_path / "again", "--seed", sidecars_in(tmp_path / "drawn")[0]["Seed"])
    assert snapshot(tmp_path / "drawn") == snapshot(tmp_path / "again")


def test_the_kth_image_does_not_depend_on_n(root, output):
    synthesize(root / "in", output, "--nprocs", 1, "-n", "AD=1", "NOR=35")
    few, many = image_paths(root / "out"), image_paths(output)
    assert [path.read_bytes() for path in many[:7]] == [path.read_bytes() for path in [few[0], *few[6:]]]


@pytest.mark.parametrize("model", ["mvn", "kde"])
def test_threads_and_memory_change_rounding_at_most(tmp_path, monkeypatch, model):
    from bids_brainsim.io.nifti.packed import DiskMatrix

    spilled, original = [], DiskMatrix.__init__
    monkeypatch.setattr(DiskMatrix, "__init__", lambda *given, **named: spilled.append(original(*given, **named)))
    dataset = make_dataset(tmp_path / "in", images=volumes(shape=(24, 26, 22)))
    variants = [
        ["--nprocs", 1],
        ["--nprocs", 3, "--mem-mb", 1],
        ["--nprocs", 10**20, "--mem-mb", 1, "-w", tmp_path / "w"],
    ]
    for number, options in enumerate(variants):
        synthesize(dataset, tmp_path / str(number), "--model", model, *options)
        np.testing.assert_allclose(images_in(tmp_path / str(number)), images_in(tmp_path / "0"), atol=1e-5)
        assert len(spilled) >= number
