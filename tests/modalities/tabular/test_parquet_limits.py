import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from trainshed.common.errors import InputError
from trainshed.datasets import limits
from trainshed.modalities.tabular.parsing.files import find_table_files
from trainshed.modalities.tabular.parsing.sheets import read_full_frame


def read_repeated_text(path, length, row_count, **options):
    cells = pa.DictionaryArray.from_arrays(np.zeros(row_count, np.int32), ["x" * length])
    parquet.write_table(
        pa.table({"text": cells}), path, compression="zstd", store_schema=False, **options
    )
    return read_full_frame(find_table_files([str(path)], None)[0][0], [])


def test_small_file_that_expands_to_6_gb_is_rejected_before_it_is_decoded(tmp_path):
    with pytest.raises(InputError, match="decompressed, exceeds the limit of 2 GB"):
        read_repeated_text(tmp_path / "a.parquet", 100_000, 60_000)


@pytest.mark.parametrize("options", [{"use_dictionary": False}, {"row_group_size": 100}], ids=str)
def test_limit_applies_to_plain_pages_and_to_all_row_groups_together(
    options, tmp_path, monkeypatch
):
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 50_000)
    assert len(read_repeated_text(tmp_path / "a.parquet", 100, 400, **options)) == 400
    with pytest.raises(InputError, match="exceeds the limit"):
        read_repeated_text(tmp_path / "a.parquet", 100, 600, **options)
