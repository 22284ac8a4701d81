"""Explanations of an image model, for a run's report and for `trainshed explain`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from trainshed.common.errors import InputError
from trainshed.datasets.io.errors import UnreadableImageError
from trainshed.modalities.image.inputs import decode_model_input, list_inputs
from trainshed.modalities.image.snapshot import ImageSnapshot
from trainshed.problems.model_card import ModelCard
from trainshed.problems.predictions import Predictions
from trainshed.problems.problem_type import PROBLEM_TYPES
from trainshed.recipes.settings import Settings
from trainshed.reporting.insight import (
    ChannelImages,
    GradCamExample,
    ModelExplanation,
    render_heatmap_overlay,
)
from trainshed.reporting.thumbnails import encode_thumbnail
from trainshed_jobs.explain.explainer import Explainer
from trainshed_jobs.modalities.image.augmentation import AugmentationLayer, Augmenter
from trainshed_jobs.runtime.backend import ops
from trainshed_jobs.runtime.inference import Predictor

MAX_IMAGE_COUNT = 8
AUGMENTED_ROWS, AUGMENTED_VIEWS = 3, 7


def explain_validation_images(
    model_file: Path, snapshot: ImageSnapshot, validation: Predictions, settings: list[Settings]
) -> ModelExplanation:
    """Explain the most confident errors on validation, and evenly spaced correct predictions."""
    predictor = Predictor(model_file)
    problem_type = PROBLEM_TYPES[predictor.card.problem_type]
    errors = problem_type.measure_errors(validation)
    incorrect_rows = np.argsort(-errors)[: min(np.count_nonzero(errors), MAX_IMAGE_COUNT // 2)]
    correct_rows = np.flatnonzero(errors == 0)
    count = min(len(correct_rows), MAX_IMAGE_COUNT - len(incorrect_rows))
    rows = np.concatenate(
        [correct_rows[np.linspace(0, len(correct_rows) - 1, count).astype(int)], incorrect_rows]
    )
    explainer = Explainer(predictor.model)
    explanation = _build_explanation(
        explainer,
        predictor.card,
        snapshot.get_examples("validation").inputs[rows].tolist(),
        snapshot.get_pixels("validation", predictor.card.input_shape)[rows],
        validation.probabilities[rows],
        [*map(problem_type.format_label, validation.truth[rows])],
        (errors[rows] > 0).tolist(),
    )
    augmented_settings = next((candidate for candidate in settings if candidate.augment), None)
    return replace(
        explanation,
        filters=[
            ChannelImages.from_arrays(*pair) for pair in explainer.visualise_filters().items()
        ],
        augmented=_render_augmented_views(snapshot, augmented_settings)
        if augmented_settings
        else [],
    )


def explain_image(model_file: Path, location: str) -> ModelExplanation:
    """Explain the prediction for the image at `location`, a path or URL."""
    image = next(list_inputs(location))
    if image.name != location.rpartition("/")[2]:
        raise InputError(f"{location} is a directory; expected one image file.")
    try:
        pixels = decode_model_input(ModelCard.from_archive(model_file), image.read())[None]
    except UnreadableImageError as error:
        raise InputError(f"{location}: {error}") from None
    predictor = Predictor(model_file)
    probabilities = predictor.predict_probabilities(pixels)
    return _build_explanation(
        Explainer(predictor.model),
        predictor.card,
        [image.name],
        pixels,
        probabilities,
        [None],
        [False],
    )


def _build_explanation(
    explainer: Explainer,
    card: ModelCard,
    names: Sequence[str],
    pixels: np.ndarray,
    probabilities: np.ndarray,
    truth: Sequence[str | None],
    is_error: Sequence[bool],
) -> ModelExplanation:
    problem_type = PROBLEM_TYPES[card.problem_type]
    predicted = problem_type.apply_decision_rule(
        card.targets[0], card.split_by_target(probabilities)[0]
    )
    heatmaps = explainer.compute_grad_cam(pixels, predicted.labels, len(card.classes))
    return ModelExplanation(
        layers=explainer.layers,
        example=encode_thumbnail(pixels[0]),
        feature_maps=[
            ChannelImages.from_arrays(*pair)
            for pair in explainer.compute_feature_maps(pixels[0]).items()
        ],
        heatmaps=[
            GradCamExample(
                names[i],
                render_heatmap_overlay(pixels[i], heatmaps[i]),
                truth[i],
                *problem_type.format_fields({key: row[i] for key, row in predicted.fields.items()}),
                is_error[i],
            )
            for i in range(len(names))
        ],
    )


def _render_augmented_views(snapshot: ImageSnapshot, settings: Settings) -> list[list[str]]:
    """Return rows of thumbnails: a training image, then its augmented views."""
    assert settings.augment
    pixels = snapshot.get_pixels("train", settings.input_shape)
    augmenter = Augmenter(settings.augment, pixels, snapshot.get_examples("train").labels)
    rows = np.linspace(0, len(pixels) - 1, AUGMENTED_ROWS).astype(int)
    random, views = np.random.default_rng(0), [pixels[rows]]
    augmentation = AugmentationLayer(settings.augment)
    for epoch in range(AUGMENTED_VIEWS):
        transformed = augmentation(
            views[0].astype(np.float32), *augmenter.sample_parameters(rows, epoch, random)
        )
        views.append(ops.convert_to_numpy(transformed).astype(np.uint8))
    return [[encode_thumbnail(view[row]) for view in views] for row in range(len(rows))]
