import csv
import io

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pyarrow import parquet

from tests.images import write_shapes
from tests.pipeline.harness import local_storage_only
from trainshed.common.csv_text import escape_formula
from trainshed.common.errors import InputError
from trainshed.inference import prediction_table
from trainshed.inference.labelling import NON_FINITE_OUTPUT_ERROR, PredictionBatch
from trainshed.modalities.modality import InputBatch
from trainshed.problems.model_card import ModelCard
from trainshed.results.overview import get_project_details


def read_csv_rows(file):
    with file.open(encoding="utf-8", newline="") as stream:
        return list(csv.reader(stream))


def test_sharded_prediction_writes_one_row_per_input(pipeline, context, tmp_path):
    pipeline.run_training()
    input_directory = write_shapes(tmp_path / "new", per_class=20, size=40, seed=7)
    (input_directory / "disc" / "empty.png").touch()
    result = pipeline.run_prediction(input_directory, tmp_path / "out.csv", shard_size=16)
    header, *rows = read_csv_rows(tmp_path / "out.csv")
    assert header == ["input", "label", "confidence", "disc", "square", "review"]
    assert [row[0] for row in rows] == sorted(
        str(f.relative_to(input_directory)) for f in input_directory.glob("*/*")
    )
    [unreadable] = [row for row in rows if not row[0].startswith(row[1])]
    assert unreadable[1].startswith("(unreadable: ") and unreadable[2:] == ["", "", "", ""]
    assert all(float(row[2]) == max(map(float, row[3:5])) for row in rows if row != unreadable)
    assert (result.prediction.inputs, result.prediction.unreadable) == (41, 1)
    assert not get_project_details(context.database, "shapes")["drift"][0]["raised"]


@local_storage_only
def test_noise_images_trigger_drift(pipeline, tmp_path):
    pipeline.run_training()
    (tmp_path / "noise").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (40, 16, 16, 3))):
        Image.fromarray(pixels.astype("uint8")).save(tmp_path / "noise" / f"{index}.png")
    assert pipeline.run_prediction(tmp_path / "noise", tmp_path / "out.csv").prediction.drift


@local_storage_only
def test_class_names_are_escaped_and_deduplicated_in_output(pipeline, tmp_path):
    (pipeline.data / "disc").rename(pipeline.data / "=1+1")
    (pipeline.data / "square").rename(pipeline.data / "label")
    pipeline.run_training()
    pipeline.run_prediction(pipeline.data, tmp_path / "out.csv")
    pipeline.run_prediction(pipeline.data, tmp_path / "out.parquet")
    header, first, *_ = read_csv_rows(tmp_path / "out.csv")
    assert header[3:] == ["'=1+1", "label (class)", "review"]
    assert first[:2] == ["'=1+1/0-0000.png", "'=1+1"]
    assert parquet.read_table(tmp_path / "out.parquet")["label"][0].as_py() == "=1+1"


@local_storage_only
def test_prediction_uses_requested_version(pipeline, tmp_path):
    pipeline.run_training()
    pipeline.add_images("ring")
    pipeline.run_training()
    for version, column_count in ((None, 7), (1, 6)):
        pipeline.run_prediction(
            pipeline.data / "ring" / "0-0000.png", tmp_path / "out.csv", version=version
        )
        assert [len(row) for row in read_csv_rows(tmp_path / "out.csv")] == [column_count] * 2


def test_output_is_restricted_to_allowed_locations_and_own_files(pipeline, tmp_path):
    pipeline.run_training()
    allowed = [str(pipeline.data)]
    (pipeline.data / "labels.csv").write_text("path,label\n")
    with pytest.raises(InputError, match="outside the locations"):
        pipeline.run_prediction(pipeline.data, tmp_path / "out.csv", allowed_locations=allowed)
    with pytest.raises(InputError, match="a path or an s3:// address"):
        pipeline.run_prediction(pipeline.data, "gs://bucket/out.csv")
    with pytest.raises(InputError, match="was not written by Trainshed"):
        pipeline.run_prediction(pipeline.data, pipeline.data / "labels.csv")
    with pytest.raises(InputError, match="was not written by project"):
        pipeline.run_prediction(
            pipeline.data, pipeline.data / "labels.csv", allowed_locations=allowed
        )
    for _ in range(2):
        assert (
            pipeline.run_prediction(
                pipeline.data, pipeline.data / "out.csv", allowed_locations=allowed
            ).status
            == "succeeded"
        )


@local_storage_only
def test_modified_output_is_replaced_only_with_overwrite(pipeline, tmp_path):
    pipeline.run_training()
    images, output = pipeline.data / "disc", tmp_path / "out.csv"
    pipeline.run_prediction(images, output)
    output.write_bytes(modified := output.read_bytes().upper())

    assert "modified since" in pipeline.run_prediction(images, output).error
    assert output.read_bytes() == modified
    assert pipeline.run_prediction(images, output, overwrite=True).status == "succeeded"
    assert output.read_bytes() != modified


@local_storage_only
def test_output_of_an_earlier_release_is_recognised_by_modification_time(pipeline, tmp_path):
    pipeline.run_training()
    images, store = pipeline.data / "disc", pipeline.context.store
    for name in ("unmodified.csv", "replaced.csv"):
        pipeline.run_prediction(images, tmp_path / name)
    for receipt in list(store.list("outputs")):
        store.delete(receipt.key)

    assert pipeline.run_prediction(images, tmp_path / "unmodified.csv").status == "succeeded"
    (tmp_path / "replaced.csv").write_text("path,label\n")
    with pytest.raises(InputError, match="was not written by Trainshed"):
        pipeline.run_prediction(images, tmp_path / "replaced.csv")


@local_storage_only
def test_missing_input_fails_without_writing_output(pipeline, tmp_path):
    pipeline.run_training()
    result = pipeline.run_prediction(tmp_path / "missing", tmp_path / "out.csv")
    assert (result.status, result.is_input_error) == ("failed", True)
    assert not (tmp_path / "out.csv").exists()


@local_storage_only
def test_all_unreadable_inputs_fail_and_preserve_existing_output(pipeline, tmp_path):
    pipeline.run_training()
    (tmp_path / "new").mkdir()
    for name in ("a.png", "b.png"):
        (tmp_path / "new" / name).write_text("not an image")
    (tmp_path / "out.csv").write_text("last week's")
    result = pipeline.run_prediction(
        tmp_path / "new", tmp_path / "out.csv", shard_size=1, overwrite=True
    )
    assert (result.status, result.is_input_error) == ("failed", True)
    assert "a.png: " in result.error
    assert (tmp_path / "out.csv").read_text() == "last week's"


def test_nan_output_is_reported_as_error():
    card = ModelCard(classes=("a", "b"), decision_weights=(1, 1), input_shape=(2,))
    values = np.array([[0.1, 0.9], [np.nan, np.nan]])
    batch = PredictionBatch.from_inputs(
        card, InputBatch("xyz", [None, "it is empty", None], values), lambda inputs: inputs
    )
    assert batch.errors == [None, "it is empty", NON_FINITE_OUTPUT_ERROR]
    assert batch.targets[0].labels[0] == 1


@settings(derandomize=True, deadline=None, max_examples=40)
@given(names=st.lists(st.text('a é,"\r\n=-1'), min_size=1, max_size=4))
def test_csv_output_matches_stdlib_writer(tmp_path_factory, names):
    directory, name = tmp_path_factory.mktemp("labels"), f"{names[0]}!"
    card = ModelCard(classes=("a", name), decision_weights=(1, 1), input_shape=(2,))
    errors, values = [*[None] * len(names), name], np.tile([0.25, 0.75], (len(names), 1))
    with prediction_table.open_prediction_writer(directory / "shard", card) as write:
        write(
            PredictionBatch.from_inputs(
                card, InputBatch([*names, "bad"], errors, values), lambda inputs: inputs
            )
        )
    prediction_table.concatenate_prediction_files(
        [directory / "shard"] * 2, directory / "out.csv", lambda _: None
    )

    rows = [[input_name, name, "0.75", "0.25", "0.75"] for input_name in names]
    rows.append(["bad", f"(unreadable: {name})", "", "", ""])
    expected = io.StringIO()
    for row in [["input", "label", "confidence", "a", name], *rows, *rows]:
        review = "review" if row[0] == "input" else ""
        csv.writer(expected).writerow(map(escape_formula, [*row, review]))
    assert (directory / "out.csv").read_bytes() == expected.getvalue().encode()


def test_concatenation_memory_does_not_grow_with_rows(tmp_path):
    table = pa.table({str(n): np.random.default_rng(n).random(5000, np.float32) for n in range(50)})
    parquet.write_table(pa.concat_tables([table] * 30), tmp_path / "shard", row_group_size=5000)
    initial, allocated = pa.total_allocated_bytes(), []
    prediction_table.concatenate_prediction_files(
        [tmp_path / "shard"],
        tmp_path / "out.parquet",
        lambda _: allocated.append(pa.total_allocated_bytes() - initial),
    )
    assert max(allocated) < 8 * table.nbytes
    assert parquet.read_metadata(tmp_path / "out.parquet").num_rows == 30 * len(table)
