"""Each modality's explanation of a saved model, as keyword arguments of `render_report`.

Keras is imported only inside these functions, after the gate's decision has been recorded.
"""

from pathlib import Path
from typing import Any

from trainshed.modalities.image.snapshot import ImageSnapshot
from trainshed.modalities.tabular.snapshot import TableSnapshot
from trainshed.problems.model_card import ModelCard
from trainshed.problems.predictions import Predictions
from trainshed.recipes.settings import Settings
from trainshed.reporting.importance import compute_permutation_importances
from trainshed_jobs.runtime import loading


def explain_image_model(
    model_file: Path, snapshot: ImageSnapshot, validation: Predictions, settings: list[Settings]
) -> dict[str, Any]:
    from trainshed_jobs.explain.image_explanation import explain_validation_images

    return {"explanation": explain_validation_images(model_file, snapshot, validation, settings)}


def explain_table_model(
    model_file: Path, snapshot: TableSnapshot, _validation: Predictions, _settings: list[Settings]
) -> dict[str, Any]:
    card, predict = ModelCard.from_archive(model_file), loading.load_model(model_file)
    return {"importances": compute_permutation_importances(snapshot, card, predict)}
