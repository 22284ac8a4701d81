import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.inference.prediction_table import _format_csv_cell, _format_csv_column


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(' \t\r\n\xa0\u2003\x1c=+-@",1aé', max_size=4)))
def test_a_column_is_formatted_like_its_cells(cells):
    actual = _format_csv_column(pa.array(cells, pa.string())).to_pylist()
    assert actual == list(map(_format_csv_cell, cells))
