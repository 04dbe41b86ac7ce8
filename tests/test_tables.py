"""Tables give the same cells however they were saved."""

import csv
import io
from datetime import date, datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_brainsim.errors import DataError
from bids_brainsim.io.bids.records import read_tables
from bids_brainsim.io.tables import ids
from bids_brainsim.io.tables.reading import read_table

CELLS = st.text("abAD01.,;\"'é字/ ", max_size=6).map(lambda text: " ".join(text.split()))


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.tsv"

    def cells(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return [row.cells for row in read_table(path, ["participant_id"]).rows]

    return cells


@given(
    values=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5),
    delimiter=st.sampled_from("\t,;"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from([[], [["Subject"]], [["Each participant_id, with its group"], []], [["Cohort", "", ""]]]),
    header=st.sampled_from(["participant_id", "Participant ID", "PARTICIPANT.ID", "Subject"]),
    padding=st.sampled_from(["", " ", "\xa0"]),
    empty_cells=st.integers(0, 2),
    blank_rows=st.booleans(),
    order=st.permutations(range(3)),
)
def test_cells_survive_any_way_of_saving(
    read, values, delimiter, line_end, quoting, encoding, title, header, padding, empty_cells, blank_rows, order
):
    rows = [(f"{number:03d}", *pair) for number, pair in enumerate(values)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=line_end, quoting=quoting)
    writer.writerows(title)
    for row in [(header, "Group", "note"), *rows]:
        writer.writerow([padding + row[column] + padding for column in order] + [""] * empty_cells)
        writer.writerows([[], ["", "", ""]] * blank_rows)
    expected = [dict(zip(("participant_id", "group", "note"), row, strict=True)) for row in rows]
    assert read(text.getvalue(), encoding) == expected


@pytest.mark.parametrize(
    "text",
    [
        '"participant_id" "group"\n"7" "1" "AD"\n',
        '"","participant_id","group"\n"7","1","AD"\n',
        "participant_id\tgroup\n1\t\tAD\n",
        "participant_id\t\tgroup\n1\tAD\n",
        "participant_id\tgroup\n\t1\tAD\t\n",
        "sep=;\nparticipant_id;group\n1;AD\nparticipant_id;group\n",
        "participant_id,group,\n1,AD,moved away\n",
        'participant_id,group,\n1,AD,"moved\naway"\n',
        "participant_id   group\n1\0   AD",
    ],
)
def test_untidy_forms(read, text):
    assert read(text) == [{"participant_id": "1", "group": "AD"}]


@pytest.mark.parametrize("text", ["participant_id,group,\n1,,note\n", "participant_id\t\tgroup\n1\tnote\t\n"])
def test_a_note_in_an_unnamed_column_never_fills_an_empty_cell(read, text):
    assert read(text) == [{"participant_id": "1", "group": ""}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("participant_id,group\nsub-1,AD\nsub-2,MCI, late\n", "line 3 has 3 cells"),
        ('participant_id,group\n1,"AD\n2,AD\n', "line 2: a quotation mark"),
        ('participant_id,group,note\n1,AD,"\n2,AD,"\n', "line 2: a quotation mark"),
        ("participant_id,group,Group\n", "more than once"),
        ("name,group\n1,AD\n", "no header with a participant_id"),
        ("PK\x03\x04 cut short", "cannot be read as a workbook"),
    ],
)
def test_broken_tables_are_explained(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text, "latin-1")


@given(st.sets(st.integers(0, 2000), min_size=1), st.sampled_from(["{}", "{}.0", "SUB-{:05d}", "sub_{}", "sub{:02d}"]))
def test_ids_match_under_any_padding(numbers, form):
    expected = {ids.bare(form.format(number), "sub"): f"{number:03d}" for number in numbers}
    assert (
        ids.match(expected, [f"{number:03d}" for number in range(0, 2001, 50)] + [*expected.values()], "") == expected
    )


def test_an_ambiguous_id_is_refused():
    assert ids.match(["01"], ["01", "001"], "") == {"01": "01"}
    with pytest.raises(DataError, match="could mean 001, 01"):
        ids.match(["1"], ["01", "001"], "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["é", "Témoin", "Größe", "señal", "Œil", "5 €", "Å", "l\u2019âge"])
def test_one_accent_in_a_tiny_table(read, name, encoding):
    assert read(f"participant_id;group\r\n1;{name}\r\n", encoding) == [{"participant_id": "1", "group": name}]


def workbook(path, hidden=(), **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_gives_the_text_that_it_shows(tmp_path):
    rows = [
        ["Subject", "list of 2024"],
        [],
        [None, "Subject ID", "Group", "score", "acq_time", "treated"],
        [None, 1001.0, " Témoin ", 0.1 + 0.2, date(2020, 3, 1), True],
        [],
        [None, "007", 2, "#N/A", datetime(2020, 3, 1, 9, 30), None],
    ]
    path = workbook(tmp_path / "a.xlsx", ["old"], notes=[["Read me"]], old=rows[:4], people=rows)
    table = read_table(path, ["participant_id"])
    assert [list(row.cells.values()) for row in table.rows] == [
        ["1001", "Témoin", "0.3", "2020-03-01", "TRUE"],
        ["007", "2", "", "2020-03-01T09:30:00", ""],
    ]
    assert str(table.rows[1]).endswith("sheet 'people', row 6")


def test_sheets_are_all_read_or_the_fitting_one(tmp_path):
    path = workbook(tmp_path / "a.xlsx", dx=[["subject", "group"], [1, "AD"]], ages=[["subject", "age"], [1, 70]])
    assert [table.sheet for table in read_tables(path)] == ["dx", "ages"]
    assert read_table(path, ["participant_id", "age"]).sheet == "ages"
    with pytest.raises(DataError, match="several sheets that fit: dx, ages"):
        read_table(path, ["participant_id"])
