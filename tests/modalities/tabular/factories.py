"""Build tables for the tests."""

import csv
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainshed.datasets.labels import SPLITS


def make_bird_rows(count=120, start=0):
    """Return distinct rows whose `kind` is an XOR of `length > 45` and `coast`."""
    rows = []
    for index in range(start, start + count):
        random = np.random.default_rng(index)
        length, coast = random.uniform(30, 60), ("east", "west")[random.integers(2)]
        rows.append(
            {
                "length": round(length, 4),
                "mass": int(random.integers(12, 90)) * 50,
                "wing": round(random.uniform(10, 20), 2),
                "coast": coast,
                "kind": ("auk", "gull")[(length > 45) != (coast == "east")],
            }
        )
    return rows


def format_csv(rows, **options):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **{"lineterminator": "\n"} | options)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def write_table_file(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, list) and file.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(content), file)
    elif isinstance(content, pa.Table):
        pq.write_table(content, file)
    else:
        text = format_csv(content) if isinstance(content, list) else content
        file.write_bytes(text.encode() if isinstance(text, str) else text)
    return file


def drop_columns(rows, *names):
    return [{name: value for name, value in row.items() if name not in names} for row in rows]


def get_splits_by_value(snapshot, column="length"):
    """Map each value of `column`, which must identify rows, to its split."""
    splits = {}
    for split in SPLITS:
        for value in snapshot.get_rows(split)[column].tolist():
            assert splits.setdefault(value, split) == split
    return splits


def get_splits_by_line(snapshot):
    return {str(name): split for split in SPLITS for name in snapshot.get_examples(split).inputs}


def get_findings_text(snapshot):
    return "\n".join(map(str, snapshot.summary.findings))
