import uuid

import numpy as np

from trainshed.config.data import DataSettings
from trainshed.modalities.snapshotting import take_snapshot
from trainshed.project.code_archive import store_code
from trainshed.recipes.candidate import Candidate
from trainshed.recipes.phase import Phase
from trainshed.recipes.resolution import resolve_settings
from trainshed_jobs.training.candidate import train_candidate


def create_snapshot(store, project, source, **options):
    return take_snapshot(store, project, DataSettings(data=str(source), **options))


def create_settings(
    snapshot, recipe, metric="accuracy", min_recall=None, code=None, gpus=0, **options
):
    candidate = Candidate(recipe=recipe, **{"effort": "quick", "seed": 0} | options)
    weights = (1,) * len(snapshot.targets)
    rules = {"metric": metric, "min_recall": min_recall or {}}
    return resolve_settings(
        candidate, snapshot, **rules, loss_weights=weights, code=code, gpus=gpus
    )


def create_phase(**options):
    fixed = {"epochs": 1, "batch_size": 1, "optimizer": "sgd", "weight_decay": 0}
    return Phase(**fixed | {"name": "train", "learning_rate": 2, "label_smoothing": 0} | options)


def create_custom_settings(store, snapshot, directory, source, **options):
    """Store `source` as mine.py, with the modules it imports, and train its function `net`."""
    (directory / "mine.py").write_text(source)
    code = store_code(store, snapshot.project, directory, "mine")
    return create_settings(snapshot, "own", model="mine:net", code=code, **options)


def run_training(store, snapshot, settings, directory, checkpoint_prefix=None, on_epoch=None):
    """Return the trained model and the reported epochs."""
    epochs = []
    result = train_candidate(
        store,
        snapshot,
        settings,
        output_directory=directory,
        checkpoint_prefix=checkpoint_prefix or f"checkpoints/{uuid.uuid4().hex}",
        on_epoch=on_epoch or epochs.append,
    )
    return result, epochs


def compute_accuracy(result, snapshot, split="test"):
    return np.mean(
        result.probabilities[split].argmax(axis=1) == snapshot.get_examples(split).labels
    )
