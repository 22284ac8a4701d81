"""The released image models record `training=True` on their `Resizing` layer."""

import zipfile

import pytest

from tests.released.test_released import TABULAR_ARCHIVES, open_context, released  # noqa: F401
from trainshed.registry.champions import fetch_model_file
from trainshed.registry.versions import get_champion
from trainshed_jobs.export.exporter import export_version


def test_a_stored_model_that_resizes_is_exported_without_training_flags(released):  # noqa: F811
    context, output_directory = open_context(released), released.path / "exported"
    version = get_champion(context, "shapes")

    export_version(context, version, output_directory)  # raises if a copy disagrees

    for file, expected in (
        (fetch_model_file(context, version), "findings" not in released.answers["run"]),  # < 0.3.0
        (output_directory / "model.keras", False),
    ):
        with zipfile.ZipFile(file) as archive:
            assert (b'"training": true' in archive.read("config.json")) is expected


@pytest.mark.parametrize("released", TABULAR_ARCHIVES, indirect=True, ids=lambda file: file.name)
def test_released_tabular_model_is_exported(released):  # noqa: F811
    context, output_directory = open_context(released), released.path / "exported"
    export_version(context, get_champion(context, "rows"), output_directory)
    assert (output_directory / "model.onnx").is_file()
