import io
import zipfile

import openpyxl
import pandas as pd
import pytest

from swarm.config.tabular import workbook
from swarm.config.tabular.workbook import read_worksheets


def build_workbook(hidden=(), **rows_by_name):
    book = openpyxl.Workbook()  # its first worksheet stays empty
    for name, rows in rows_by_name.items():
        worksheet = book.create_sheet(name)
        worksheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            worksheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def replace_xml(content, old, new):
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(buffer := io.BytesIO(), "w") as copy:
        assert any(old in source.read(name) for name in source.namelist())
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(old, new))
    return buffer.getvalue()


def test_read_worksheets_visible_worksheets_keep_row_numbers_and_stored_values():
    rows = [["Title"], [], ["a", " b ", "c"], [1, 0.125, None], [None, "#N/A", True]]
    assert read_worksheets(build_workbook(Data=rows, Old=[[1]], hidden=["Old"])) == {
        "Data": [["Title", "", ""], ["", "", ""], ["a", "b", "c"], ["1", "0.125", ""], ["", "#N/A", "True"]]
    }


def test_read_worksheets_rows_outside_declared_range_are_read():
    content = replace_xml(build_workbook(Data=[[1, 2], [3, 4]]), b'ref="A1:B2"', b'ref="A1:A1"')
    assert read_worksheets(content) == {"Data": [["1", "2"], ["3", "4"]]}


def test_read_worksheets_formula_requires_stored_result():
    content = build_workbook(Data=[[2, "=A1*3"]])
    with pytest.raises(ValueError, match="formula in Data!B1 has no stored result"):
        read_worksheets(content)
    assert read_worksheets(replace_xml(content, b"</f><v />", b"</f><v>6</v>")) == {"Data": [["2", "6"]]}


def test_read_worksheets_pandas_multi_index_repeats_merged_values():
    frame = pd.DataFrame({"arm": list("aaabb"), "id": range(5), "dose": [1, None, 3, 4, 5]})
    frame.set_index(["arm", "id"]).to_excel(buffer := io.BytesIO(), sheet_name="Data")
    assert openpyxl.load_workbook(buffer)["Data"].merged_cells.ranges
    arms, _, doses = zip(*read_worksheets(buffer.getvalue())["Data"][1:], strict=True)
    assert (arms, doses) == (tuple("aaabb"), ("1", "", "3", "4", "5"))


def test_read_worksheets_merged_range_fills_only_its_first_column_within_the_data():
    ranges = b'</sheetData><mergeCells><mergeCell ref="A1:B1"/><mergeCell ref="A2:XFD1048576"/></mergeCells>'
    content = replace_xml(build_workbook(Data=[["Title"], ["a", 1], [None, 2]]), b"</sheetData>", ranges)
    assert read_worksheets(content) == {"Data": [["Title", ""], ["a", "1"], ["a", "2"]]}


def test_read_worksheets_other_format_is_rejected():
    with pytest.raises(ValueError, match="cannot be read as an Excel workbook"):
        read_worksheets(b"a,b\n1,2\n")


@pytest.mark.parametrize("limit", ["MAX_UNPACKED_BYTES", "MAX_CELL_COUNT"])
def test_read_worksheets_over_limit_is_rejected(monkeypatch, limit):
    monkeypatch.setattr(workbook, limit, 5)
    with pytest.raises(ValueError, match="over the limit"):
        read_worksheets(build_workbook(Data=[[1, 2, 3]] * 3))
