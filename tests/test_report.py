"""The README, the methods text and the HTML report."""

import base64
import html
import io
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from PIL import Image
from support import AFFINE, REPEATABLE_MODELS, SHAPE, make_dataset, snapshot, synthesize, use_folds, volumes

from bids_brainsim import publishing
from bids_brainsim.evaluation.results import METRICS
from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.models.interface import ComponentChoice
from bids_brainsim.numerics.geometry import Geometry
from bids_brainsim.report.documents import report_page, write_documents
from bids_brainsim.report.panels import Panels
from bids_brainsim.report.pictures import DIVERGING, HEAT, Scale, Slicer, Strip, X, Y, Z
from bids_brainsim.report.wording import escaped

pytestmark = pytest.mark.usefixtures("few_trees")

AWKWARD = ("<img src=x onerror=alert(1)>", "$a$ | *b* \"c\" 'd' {{ é }} 患者")
CHROMIUM_FLAGS = [
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def run_info_of(folder, labels, *options, images=None):
    """What a run passes to the report. Its output is left in folder/out."""
    seen = []

    def recording(root, run_info):
        seen.append(run_info)
        write_documents(root, run_info)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(publishing, "write_documents", recording)
        use_folds(patch, 2)
        synthesize(make_dataset(folder / "in", labels, images), folder / "out", "-n", "2", "--nprocs", "1", *options)
    return seen[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("private-place")


@pytest.fixture(scope="module")
def full(folder):
    return run_info_of(folder, AWKWARD * 10, "--evaluate", "full")


@pytest.fixture(scope="module")
def lone(tmp_path_factory):
    """Signed maps of one class with L = 1, and too few people to measure anything."""
    labels = ["all"] * 6
    one, other = (scans / scans.mean((1, 2, 3), keepdims=True) for scans in (volumes(labels), volumes(labels, seed=1)))
    options = ("--evaluate", "full", "-L", "1", "--normalization", "none")
    return run_info_of(tmp_path_factory.mktemp("lone"), labels, *options, images=one - other)


@pytest.fixture(scope="module")
def twenty(tmp_path_factory):
    """As from a saved model: without the real cohort."""
    labels = [f"class {number}" for number in range(20)] * 3
    options = ("--evaluate", "quick", "--min-class-size", "3")
    run_info = run_info_of(tmp_path_factory.mktemp("twenty"), labels, *options, images=volumes(["all"] * 60))
    return replace(run_info, report_maps=run_info.report_maps.public())


def documents(run_info, root):
    write_documents(root, run_info)
    return {name: content.decode() for name, content in snapshot(root).items()}


def decoded(uri):
    return np.array(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))).convert("RGB"))


def test_without_evaluation_the_readme_says_that_the_risk_is_unknown(dataset, output):
    synthesize(dataset, output)
    readme = (output / "README").read_text(encoding="utf-8")
    for words in ("Privacy: not measured", "not anonymous", "data-use agreement", "| AD | 6 | 6 |", "L = 3", "Seed: 0"):
        assert words in readme
    assert "report.html" not in readme
    assert {path.name for path in (output / "docs").iterdir()} == {"methods.md", "privacy.md"}
    assert "were not measured" in (output / "docs/methods.md").read_text(encoding="utf-8")


def test_documents_repeat_the_verdicts_and_the_notes(full, tmp_path):
    written = documents(replace(full, notes=("Nothing differs.",)), tmp_path)
    for name in ("README", "docs/report.html"):
        assert all(text in html.unescape(written[name]) for _, text in full.evaluation.verdicts.values())
        assert written[name].count("anonymous") == written[name].count("not anonymous") == 1
    assert all("Nothing differs." in written[name] for name in ("README", "docs/report.html", "docs/methods.md"))
    assert json.loads(written["docs/evaluation.json"])["membership_auc"] == full.evaluation.membership_auc
    for words in (*(figure.title for figure in METRICS.values()), "Table 1", "Table 2", "Table 3", "shuffled labels"):
        assert words in written["docs/report.html"]


def test_documents_name_no_person_or_path(full, folder):
    for content in [(folder / "out/README").read_bytes(), *snapshot(folder / "out/docs").values()]:
        assert b"sub-real" not in content
        assert b"private-place" not in content


@pytest.mark.parametrize("model", REPEATABLE_MODELS)
def test_methods_cite_what_the_run_used(dataset, output, model):
    synthesize(dataset, output, "--model", model)
    text = (output / "docs/methods.md").read_text(encoding="utf-8")
    assert f"The {model} model" in text
    assert "top 3% of voxels" in text
    assert text.count("Ledoit") == 2 * (model == "mvn")
    assert text.count("Botev") == 2 * (model == "kde")
    assert "Naeem" not in text


def test_markdown_keeps_text_as_text(full, tmp_path):
    assert escaped("<b> *a* _b_ c_d | $e$\n# 患者") == r"\<b\> \*a\* \_b\_ c_d \| \$e\$ \# 患者"
    written = documents(full, tmp_path)
    assert all(escaped(name) in written[file] for name in AWKWARD for file in ("README", "docs/methods.md"))


@pytest.mark.parametrize(
    "choice",
    [
        ComponentChoice(1, ""),
        ComponentChoice(1, "", "Flat", (1,), (0.0,)),
        ComponentChoice(3, "", "Broken", (1, 3, 400), (-np.inf, 0.7, 0.9), (0.6, 0.8)),
    ],
)
def test_any_choice_of_components_is_shown(lone, choice):
    (rule, sentence), *_ = lone.cohort_model.model.rules.items()
    cohort_model = replace(lone.cohort_model, choice=replace(choice, rule=rule))
    page = report_page(replace(lone, cohort_model=cohort_model), internal=True)
    assert sentence in html.unescape(page)
    assert ('<path class="chosen"' in page) == bool(choice.candidates)
    assert not re.search(r"\b(nan|inf)\b", re.sub(r'src="[^"]*"', "", page))


def test_only_signed_maps_get_a_diverging_scale(full, lone):
    assert Panels(full, full.report_maps).examples().scale.stops == HEAT
    noisy = replace(full, cohort_model=replace(full.cohort_model, nonnegative=False))
    assert Panels(noisy, full.report_maps).examples().scale.stops == HEAT
    assert Panels(lone, lone.report_maps).examples().scale.stops == DIVERGING


def test_real_and_synthetic_maps_share_a_scale(full):
    real = full.report_maps.real
    halved = replace(full.report_maps, synthetic=replace(real, sd=real.sd / 2))
    (_, [bright]), (_, [dark]) = Panels(full, halved).sds().rows
    assert decoded(dark).sum() < 0.75 * decoded(bright).sum()


def test_colours_match_the_colour_bar():
    image = decoded(Scale(2, True, "").image(np.array([[-9, -2, 0, 2, np.nan]])))
    expected = [DIVERGING[0], DIVERGING[0], DIVERGING[3], DIVERGING[-1], "#000000"]
    assert ["#" + bytes(pixel).hex() for pixel in image[0]] == expected


def sliced(image):
    """The label and picture of each cut through an image's strongest voxels."""
    volume = np.asarray(image.dataobj).T
    values, grid = volume.ravel(), Grid(image.shape, image.affine)
    slicer = Slicer(grid, Geometry(np.ones(volume.shape, bool), grid.voxel_sizes[::-1]), values)
    return {cut.label: Strip([cut]).pixels(values) for cut in map(slicer.peak, (X, Y, Z))}


@pytest.mark.parametrize("axes", ["RAS", "LAS", "LPI", "ASL", "SRP", "IAL"])
def test_slices_are_oriented_and_in_proportion_for_any_axis_order(axes):
    affine = nib.affines.from_matvec(np.diag([2.0, 2, 6]), [-40, -50, -30])
    volume = np.zeros((41, 51, 11), "f4")
    volume[6:15, 36:45, 7:10] = 1  # A cube of 18 mm: left, anterior and superior.
    volume[10, 40, 8] = 2
    turn = nib.orientations.ornt_transform(nib.io_orientation(affine), nib.orientations.axcodes2ornt(axes))
    cuts = sliced(nib.Nifti1Image(volume, affine).as_reoriented(turn))
    assert list(cuts) == ["x = -20", "y = 30", "z = 18"]
    for label, pixels in cuts.items():
        rows, columns = np.nonzero(pixels > 0)
        assert np.ptp(rows) == np.ptp(columns) == 8
        assert rows.max() < pixels.shape[0] / 2
        assert (columns.max() < pixels.shape[1] / 2) == (label[0] != "x")


def test_slices_go_where_the_classes_differ(full):
    geometry, real = full.cohort_model.geometry, full.report_maps.real
    spot = np.zeros(SHAPE, "f4")
    spot[6, 7, 2] = 1
    class_means = np.stack([real.mean, real.mean + spot.T[geometry.mask]])
    report_maps = replace(full.report_maps, real=replace(real, class_means=class_means))
    _, y, z = nib.affines.apply_affine(AFFINE, (6, 7, 2))
    assert [cut.label for cut in Panels(full, report_maps).examples().strip.cuts] == [f"z = {z:g}", f"y = {y:g}"]


def test_another_process_writes_the_same_bytes_and_leaves_home_alone(full, folder, tmp_path):
    home, root = tmp_path / "home", tmp_path / "out"
    home.mkdir()
    root.mkdir()
    script = (
        "import pathlib, pickle, sys; from bids_brainsim.report.documents import write_documents;"
        "assert 'jinja2' not in sys.modules;"
        "write_documents(pathlib.Path(sys.argv[1]), pickle.load(sys.stdin.buffer));"
        "assert 'matplotlib' not in sys.modules"
    )
    command, environment = [sys.executable, "-c", script, root], os.environ | {"HOME": str(home)}
    result = subprocess.run(command, input=pickle.dumps(full), env=environment, capture_output=True, check=False)
    assert (result.returncode, result.stderr) == (0, b"")
    assert snapshot(root / "docs") == snapshot(folder / "out/docs")
    assert not list(home.iterdir())


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if "CI" in os.environ else pytest.skip)("Chromium is not on PATH.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.mark.parametrize(("run", "internal"), [("full", False), ("full", True), ("lone", True), ("twenty", False)])
def test_the_page_loads_with_no_error_or_outside_request(browser, request, run, internal, tmp_path):
    run_info = replace(request.getfixturevalue(run), name="</title><script>alert(1)</script>")
    (tmp_path / "report.html").write_bytes(report_page(run_info, internal).encode())
    page, address, requests, errors = browser.new_page(offline=True), (tmp_path / "report.html").as_uri(), [], []
    page.on("request", lambda sent: requests.append(sent.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error.message))
    page.goto(address)
    assert errors == []
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert page.evaluate("document.images.length > 5 && [...document.images].every(image => image.naturalWidth)")
    assert page.evaluate("[...document.querySelectorAll('nav a')].every(link => document.querySelector(link.hash))")
    assert page.locator("script").count() == 0
    assert page.locator("h1").inner_text() == run_info.name
    labels = set(page.locator("#images .label").all_inner_texts())
    assert labels == {*run_info.cohort_model.classes, "Synthetic", *(["Real"] if internal else [])}
    assert (page.locator("img[alt*=Real]").count() > 0) == (page.locator("#regions").count() > 0) == internal
    for width in (1200, 400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
