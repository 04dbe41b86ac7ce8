"""Scans get their classes from whichever table holds them."""

from collections import Counter

import pandas as pd
import pytest
from inputs_support import DECOYS, ROWS, add_images, add_participants, assert_clean, write_table
from support import LABELS, make_dataset, participants, refusal, synthesize

from bids_brainsim.errors import DataError
from bids_brainsim.io.derivatives.dataset import require_writable
from bids_brainsim.models.covariates.columns import Column

HEADER = ["participant_id", "group"]


def sizes(output, column="group"):
    return Counter(row[column] for row in participants(output))


def two_visits(root, wanted, other):
    add_images(root, f"{{s}}/ses-{wanted}/pet/{{s}}_ses-{wanted}_pet.nii")
    add_images(root, f"{{s}}/ses-{other}/pet/{{s}}_ses-{other}_pet.nii", DECOYS)
    return root


def test_a_spreadsheet_gives_the_same_images(dataset, tmp_path, output):
    lines = ["Cohort 2024;;", "", "Subject ID;DX;"] + [f'REAL{int(s[-3:])} ;"{label}";' for s, label in ROWS[::-1]]
    (table := tmp_path / "labels.csv").write_bytes("\r\n".join([*lines, ";;"]).encode("utf-8-sig"))
    synthesize(dataset, output, "--labels", table)
    assert_clean(output)
    assert sizes(output, "DX") == {"AD": 6, "NOR": 6}


@pytest.mark.parametrize("names", [("0", "0.5", "1"), ("+", "-", "None"), ("Aβ+ / <b>", "MCI, late", "Contrôle")])
def test_labels_stay_text(names, tmp_path, output):
    synthesize(make_dataset(tmp_path / "in", names * 3), output, "--min-class-size", 3)
    assert sizes(output) == dict.fromkeys(names, 3)


def test_missing_labels_rows_and_scans_are_counted(tmp_path, output):
    labels = [*LABELS, "n/a", "", "NA", "#N/A", "-", "AD"]
    root = make_dataset(tmp_path / "in", labels)
    table = root / "participants.tsv"
    table.write_text(table.read_text().replace("sub-real018", "sub-gone") + "sub-left\tAD\n")
    log = synthesize(root, output).err
    assert "missing label, left out: 5" in log
    assert "Scans with no row, left out: 1 (sub-real018" in log
    assert "Rows with no scan: 2" in log
    assert sizes(output) == {"AD": 6, "NOR": 6}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(ROWS[0][0], "ad"), *ROWS[1:]], "both 'AD' and 'ad'"),
        ([(ROWS[0][0], "1"), (ROWS[1][0], "1.0"), *ROWS[2:]], "both '1' and '1.0'"),
        ([*ROWS, ("real1", "NOR")], "Conflicting rows for sub-real001"),
        ([(ROWS[0][0], "+"), (ROWS[0][0], "-")], "Conflicting rows"),
        ([(ROWS[0][0], "MCI"), *ROWS[1:]], "--classes"),
        ([("P1", "AD")], "ids look like P1"),
        ([], "It has no ids"),
        ([(ROWS[0][0], "n/a")], "No scan has a value"),
    ],
)
def test_bad_labels_are_explained(rows, message, dataset, output):
    write_table(dataset / "participants.tsv", HEADER, rows)
    assert message in refusal(dataset, output, code=65)


def test_repeated_rows_that_agree_are_one(dataset, output):
    write_table(dataset / "participants.tsv", HEADER, [*ROWS, ROWS[0], (ROWS[1][0], "n/a")])
    synthesize(dataset, output)
    assert_clean(output)


def test_the_class_column_is_never_guessed(tmp_path, output):
    root = make_dataset(tmp_path / "in", ["x"] * 12, columns={"Diagnosis": LABELS})
    assert "group, Diagnosis, none" in refusal(root, output, code=64)
    assert "no column 'sex'" in refusal(root, output, "--label-column", "sex", code=64)
    assert "takes AD, NOR" in refusal(root, output, "--label-column", "diagnosis", "--classes", "ad", code=64)
    synthesize(root, output, "--label-column", "diagnosis", "--classes", "AD")
    assert sizes(output, "Diagnosis") == {"AD": 6}


def test_one_class_needs_no_table(dataset, output):
    (dataset / "participants.tsv").unlink()
    assert "--label-column none" in refusal(dataset, output, code=66)
    synthesize(dataset, output, "--label-column", "none")
    assert list(sizes(output).values()) == [12]


def test_a_sessions_label_wins_over_its_persons(tmp_path, output):
    root, raw = two_visits(tmp_path / "in", "M012", "M000"), tmp_path / "raw"
    write_table(raw / "participants.tsv", ["participant_id", "diagnosis"], [(person, "MCI") for person, _ in ROWS])
    for person, label in ROWS:
        rows = [("ses-M00", "MCI"), ("ses-M12", label)]
        write_table(raw / person / f"{person}_sessions.tsv", ["session_id", "diagnosis"], rows)
    synthesize(root, output, "--labels", raw, "--classes", "AD", "NOR")
    assert_clean(output)


def test_one_sessions_table_can_serve_everyone(tmp_path, output):
    root = two_visits(tmp_path / "in", "1", "2")
    write_table(root / "sessions.tsv", ["session_id", "condition"], [("ses-1", "drug"), ("ses-2", "placebo")])
    synthesize(root, output)
    assert sizes(output, "condition") == {"drug": 12, "placebo": 12}


@pytest.mark.parametrize(("first", "later"), [("2", "10"), ("baseline", "6mo"), ("pre", "post")])
def test_the_earliest_session_counts(first, later, tmp_path, output):
    add_participants(root := two_visits(tmp_path / "in", first, later))
    assert "left out: 12" in synthesize(root, output).err
    assert_clean(output)


def dated(root, first, later):
    add_participants(two_visits(root, "b", "a"))
    rows = [(person, *visit) for person, _ in ROWS for visit in (("a", later), ("b", first))]
    write_table(root / "sessions.tsv", ["participant_id", "session_id", "acq_time"], rows)
    return root


@pytest.mark.parametrize("times", [("2020-03-01T09:00:00", "2020-03-01T15:00:00"), ("2020/9/30", "2020/10/1")])
def test_dates_order_sessions(times, tmp_path, output):
    synthesize(dated(tmp_path / "in", *times), output)
    assert_clean(output)


def test_ambiguous_dates_are_refused(tmp_path, output):
    root = dated(tmp_path / "in", "02/01/2020", "01/02/2020")
    assert "YYYY-MM-DD" in refusal(root, output, code=65)
    synthesize(root, output, "--session-label", "ses-b")
    assert_clean(output)


def test_a_workbook_of_two_sheets_gives_the_same_images(dataset, tmp_path, output):
    table = pd.DataFrame(ROWS, columns=HEADER)
    with pd.ExcelWriter(tmp_path / "labels.xlsx") as book:
        table.assign(age=70).drop(columns="group").to_excel(book, sheet_name="ages")
        table.to_excel(book, sheet_name="classes", startrow=2)
    synthesize(dataset, output, "--labels", tmp_path / "labels.xlsx")
    assert_clean(output)


@pytest.mark.parametrize("name", ["=1+1", "@x", "+cmd|' /C calc'!A0", "-2+3", "+A1", "-SUM(1)", " =x", "\uff1d1+1"])
def test_no_name_is_written_as_a_formula(name):
    for names in (
        (name, [], []),
        ("group", [name], []),
        ("group", [], [Column(name)]),
        ("g", [], [Column("x", (name,))]),
    ):
        with pytest.raises(DataError, match="as a formula"):
            require_writable(*names)


def test_signs_remain_classes_and_a_formula_stops_the_run(tmp_path, output):
    names = ("-ve", "+ve", "+/-", "-2", "-1.5 SD")
    synthesize(make_dataset(tmp_path / "in", names * 3), output, "--min-class-size", 3)
    assert sizes(output) == dict.fromkeys(names, 3)
    assert "'=1+1'" in refusal(make_dataset(tmp_path / "bad", ["=1+1", "AD"] * 6), tmp_path / "none", code=65)
