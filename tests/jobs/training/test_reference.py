import numpy as np
import pytest

from tests.jobs.helpers import create_settings, run_training
from trainshed.inference.review import OUT_OF_DISTRIBUTION, Reviewer
from trainshed.modalities.modality import InputBatch
from trainshed.monitoring.neighbours import normalise_embeddings
from trainshed.problems.model_card import ModelCard
from trainshed_jobs.runtime.loading import load_model


@pytest.mark.parametrize("recipe", ["features", "patches"])
def test_reference_from_cached_embeddings_matches_the_saved_model(recipe, store, shapes, tmp_path):
    settings = create_settings(shapes, recipe, epochs=1, backbone="resnet18")
    file = run_training(store, shapes, settings, tmp_path)[0].model_file
    reviewer = Reviewer(ModelCard.from_archive(file), file, load_model)
    known = shapes.get_model_inputs(reviewer.card, "test")[:8]
    noise = np.random.default_rng(0).integers(0, 256, known.shape, np.uint8)
    batch = reviewer.predict_batch(InputBatch("x" * 16, [None] * 16, np.vstack([known, noise])))
    similarities = normalise_embeddings(batch.embeddings) @ reviewer.reference.arrays["vectors"].T
    assert similarities[:8].max(axis=1).min() > 0.999
    assert (batch.review == OUT_OF_DISTRIBUTION).tolist() == [False] * 8 + [True] * 8
