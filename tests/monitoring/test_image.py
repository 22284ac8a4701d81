import numpy as np
import pytest

from trainshed.monitoring.image import (
    ImageReference,
    compute_pixel_statistics,
    select_reference_images,
)
from trainshed.monitoring.input_drift import detect_input_drift
from trainshed.monitoring.neighbours import MAX_WIDTH, normalise_embeddings

CENTRES = np.random.default_rng(0).normal(size=(4, 32))
SPREADS = np.array([0.2, 0.4, 0.4, 0.4])
FOREIGN = 3


def sample_images(labels, seed):
    """Return pixels, whose brightness depends on the class, and embeddings."""
    rng, labels = np.random.default_rng(seed), np.asarray(labels)
    brightness = rng.normal(100 + 30 * (labels == 0), 8)[:, None, None, None]
    pixels = (brightness + rng.normal(0, 10, (len(labels), 8, 8, 3))).astype(np.uint8)
    return pixels, rng.normal(CENTRES[labels], SPREADS[labels, None])


@pytest.fixture(scope="module")
def reference():
    labels = np.arange(600) % 3
    pixels, embeddings = sample_images(labels, 1)
    return ImageReference.from_embeddings(
        embeddings, compute_pixel_statistics(pixels), labels, np.arange(600)
    )


def find_causes(reference, pixels, embeddings):
    counts = np.concatenate(reference.inspect_inputs(pixels, embeddings).histograms)
    return {x.feature: x.cause for x in detect_input_drift(reference, counts) if x.cause}


def test_foreign_images_are_flagged_with_few_false_alarms(reference):
    labels = np.arange(2000) % 4
    is_flagged = reference.inspect_inputs(*sample_images(labels, 2)).is_out_of_distribution
    assert is_flagged[labels == FOREIGN].all()
    assert 0 < is_flagged[labels != FOREIGN].mean() < 0.03


def test_blank_frames_are_flagged_whatever_their_embedding(reference):
    pixels, embeddings = sample_images([0, 1], 2)
    assert reference.inspect_inputs(0 * pixels, embeddings).is_out_of_distribution.all()


def test_ten_foreign_images_among_fifty_eight_are_drift(reference):
    causes = find_causes(reference, *sample_images([0, 1, 2] * 16 + [FOREIGN] * 10, 2))
    assert list(causes) == ["embedding distance"]
    assert "(out of distribution) in 1" in causes["embedding distance"]


@pytest.mark.parametrize("batch", [[0] * 500, [1] * 500, [2], [0, 1, 2] * 300])
def test_class_mix_is_no_drift(reference, batch):
    assert find_causes(reference, *sample_images(batch, 2)) == {}


def test_training_images_are_no_drift(reference):
    assert find_causes(reference, *sample_images(np.arange(600) % 3, 1)) == {}


def test_darker_images_are_named(reference):
    pixels, embeddings = sample_images([0, 1, 2] * 40, 2)
    assert list(find_causes(reference, pixels - 20, embeddings)) == ["brightness"]


def test_copies_in_one_group_do_not_tighten_the_threshold():
    labels = np.arange(200) % 3
    pixels, embeddings = sample_images(labels, 1)
    rows = np.repeat(np.arange(200), 4)
    reference = ImageReference.from_embeddings(
        embeddings[rows], compute_pixel_statistics(pixels[rows]), labels[rows], rows
    )
    inspection = reference.inspect_inputs(*sample_images(np.arange(900) % 3, 2))
    assert inspection.is_out_of_distribution.mean() < 0.04


def test_reference_keeps_rare_classes_and_prefers_held_out_images():
    strata, preferences = np.repeat([0, 1], [9990, 10]), np.arange(10_000) % 3
    is_selected = select_reference_images(strata, preferences)
    assert is_selected.sum() == 1024 and is_selected[strata == 1].all()
    assert not preferences[is_selected & (strata == 0)].any()


def test_wide_embeddings_are_reduced_and_keep_their_similarity():
    embeddings = np.random.default_rng(0).random((2, 25_088))
    first, second = normalise_embeddings(embeddings)
    assert first.shape == (MAX_WIDTH,)
    assert first @ second == pytest.approx(0.75, abs=0.05)
