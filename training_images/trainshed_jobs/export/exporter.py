"""Export of a version to other runtimes, with a check of each file in its own runtime."""

import io
import shutil
import tempfile
import warnings
from collections.abc import Collection
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from trainshed.common.errors import InputError, TrainshedError
from trainshed.common.progress import log_progress
from trainshed.config.export_format import ExportFormat
from trainshed.database.context import StorageContext
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.modalities.snapshotting import open_snapshot
from trainshed.problems.model_card import ModelCard
from trainshed.registry.champions import build_model_manifest, fetch_model_file
from trainshed.registry.policy import apply_version_policy
from trainshed.registry.versions import MODEL_FILE, ModelVersion
from trainshed.storage.base import compute_file_sha256
from trainshed_jobs.runtime.training_flags import clear_training_flags

CHECKED_EXAMPLE_COUNT = 16
PROBABILITY_TOLERANCE = 1e-3  # runtimes sum in different orders
ALL_FORMATS = tuple(ExportFormat)


def export_version(
    context: StorageContext,
    version: ModelVersion,
    output_directory: Path,
    formats: Collection[ExportFormat] = ALL_FORMATS,
) -> None:
    """Write `formats` to `output_directory`, or nothing if any of them fails its check."""
    if output_directory.exists() and (
        not output_directory.is_dir() or any(output_directory.iterdir())
    ):
        raise InputError(f"{output_directory} is not an empty directory. Name a new one.")
    original, parent = fetch_model_file(context, version), output_directory.parent
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=parent) as temporary_directory:
        staging = Path(temporary_directory)
        snapshot = open_snapshot(context.store, version.project, version.lineage.snapshot)
        version = apply_version_policy(context.store, version)
        write_checked_formats(original, snapshot, version.number, staging, formats, version.card)
        files = sorted(file for file in staging.rglob("*") if file.is_file())
        hashes = {file.relative_to(staging).as_posix(): compute_file_sha256(file) for file in files}
        (staging / "model.json").write_bytes(build_model_manifest(version, "", hashes))
        output_directory.mkdir(exist_ok=True)
        for entry in list(staging.iterdir()):
            shutil.move(entry, output_directory)


def write_checked_formats(
    original: Path,
    snapshot: Snapshot,
    version_number: int,
    staging: Path,
    formats: Collection[ExportFormat] = ALL_FORMATS,
    card: ModelCard | None = None,
) -> None:
    """Write the model file `original` in `formats`, and check each on `snapshot`'s test split.

    `card` replaces the file's own in the SavedModel and ONNX, so that class costs apply.
    """
    from trainshed_jobs.modalities.adapter import get_keras_modality
    from trainshed_jobs.runtime.inference import Predictor

    predictor, modality = Predictor(original), get_keras_modality(snapshot.modality)
    model, card = predictor.model, card or predictor.card
    test = snapshot.get_model_inputs(card, "test")
    rows = np.unique(np.linspace(0, len(test) - 1, CHECKED_EXAMPLE_COUNT, dtype=int))
    examples = modality.create_export_examples(test[rows])
    expected = predictor.predict_probabilities(examples)

    def check_outputs(name: str, *results: np.ndarray) -> None:
        scale = np.maximum(1, np.abs(expected).max(axis=0))  # a regression's values have any size
        difference = float(np.max(np.abs(np.stack(results) - expected) / scale))
        if not difference <= PROBABILITY_TOLERANCE:
            raise TrainshedError(f"{name} differs from the original by {difference:.2g}.")
        log_progress(f"{name} agrees with the original to {difference:.0e}")

    if ExportFormat.KERAS in formats:
        clear_training_flags(Path(shutil.copyfile(original, staging / MODEL_FILE)))
        check_outputs(MODEL_FILE, Predictor(staging / MODEL_FILE).predict_probabilities(examples))
    if not set(formats) - {ExportFormat.KERAS}:
        return

    from trainshed_jobs.export import saved_model

    # TensorFlow Serving takes a directory of numbered versions, and serves the highest.
    directory = staging / "saved_model" / str(version_number)
    signatures = modality.create_signatures(model, card, examples)
    with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        functions = saved_model.build_serving_functions(model, card, signatures)
        saved_model.write_saved_model(model, card, functions, directory)
        if ExportFormat.SAVED_MODEL in formats:
            outputs = saved_model.run_saved_model(directory, signatures).values()
            name = directory.relative_to(staging).as_posix()
            check_outputs(name, *map(functions.concatenate_outputs, outputs))
        if ExportFormat.ONNX in formats:
            from trainshed_jobs.export.onnx_model import annotate_onnx_model, run_onnx_model

            file, name = staging / "model.onnx", modality.onnx_signature
            modality.export_onnx(functions.by_signature[name], directory, file)
            annotate_onnx_model(file, card, functions.output_names)
            result = run_onnx_model(file, signatures[name].feed)
            check_outputs(file.name, functions.concatenate_outputs(result))
    if ExportFormat.SAVED_MODEL not in formats:
        shutil.rmtree(directory.parent)
