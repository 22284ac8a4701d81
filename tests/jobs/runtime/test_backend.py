import pytest

from tests.jobs.helpers import create_settings, run_training
from trainshed.common.errors import InputError
from trainshed_jobs.recipes.embed import compute_embeddings
from trainshed_jobs.runtime import backend


@pytest.mark.parametrize(
    ("gpus", "message"), [(1, "a GPU, but this job sees none"), (2, "2 GPUs, but this job sees")]
)
def test_job_fails_early_without_requested_gpus(
    gpus, message, store, shapes, tmp_path, monkeypatch
):
    monkeypatch.setattr(backend, "GPUS", [])
    monkeypatch.setattr(backend, "diagnose_missing_gpus", lambda _: "")  # slow; tested separately
    settings = create_settings(shapes, "features").model_copy(update={"gpus": gpus})

    with pytest.raises(InputError, match=message):
        compute_embeddings(store, shapes, [settings])
    with pytest.raises(InputError, match=message):
        run_training(store, shapes, settings, tmp_path)
