import pytest

from trainshed.common.csv_text import escape_formula


@pytest.mark.parametrize("cell", ["=1+1", "+a", "-1+1", "@SUM(A1)", " =1", "\tx"])
def test_formula_is_escaped(cell):
    assert escape_formula(cell) == f"'{cell}"


@pytest.mark.parametrize("cell", ["cat", "-1", "+0.5", "a=b", "007", ""])
def test_non_formula_text_is_unchanged(cell):
    assert escape_formula(cell) == cell
