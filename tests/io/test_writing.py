import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from inputs import load_rows

from histonote.io.tables import read_table, write_table

AWKWARD = st.sampled_from("=+-@'\",;|a1 \t\r\n")
PLAIN = st.characters(exclude_categories=["Cc", "Cs", "Cf"])
CELL = st.text(AWKWARD | PLAIN, max_size=8).map(str.strip)


@given(st.lists(st.tuples(CELL.filter(bool), CELL), max_size=5))
@example([("007", "12E3"), ("NA", "1.10"), ("=SUM(A1)", "-1"), ("--", "--"), ('="7"', "'=1")])
def test_text_reads_back_unchanged_and_is_never_a_formula(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "round.csv"

    write_table(path, ["slide_id", "site"], rows)

    assert [tuple(row.cells.values()) for row in read_table(path, "slide_id").rows] == rows
    written = [cell for row in load_rows(path) for cell in row.values()]
    assert not any(cell.startswith(tuple("=+-@")) for cell in written)


@pytest.mark.parametrize("text", ["a;=1+1", "a\t=1", "a\r=1", "＝1", " =1", '="7"', "'=1", "a|b"])
def test_awkward_text_in_a_single_column_reads_back(tmp_path, text):
    write_table(tmp_path / "t.csv", ["slide_id"], [[text]])

    [row] = read_table(tmp_path / "t.csv", "slide_id").rows
    assert (row.cells, row.misfit) == ({"slide_id": text}, False)
    assert (tmp_path / "t.csv").read_text().split("\n")[1][0] in "'\""
