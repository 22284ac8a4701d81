"""Runs the real pipeline with a nearest-centroid classifier in place of a Keras model.

Its features are an image's per-channel maximum, or a table's numeric columns. tests/cli runs the
same pipeline with Keras.
"""

import json
import uuid
import zipfile

import numpy as np
import pytest
from scipy.special import softmax

from tests.images import write_shapes
from trainshed.common.errors import TrainshedError
from trainshed.monitoring.reference import get_reference_class
from trainshed.pipeline.execution import run_pipeline
from trainshed.pipeline.model_records import record_epoch, record_model
from trainshed.pipeline.planning import plan_training
from trainshed.pipeline.prediction_planning import plan_prediction
from trainshed.pipeline.steps.min_recall import reuse_weights
from trainshed.pipeline.steps.snapshot import get_untrained_settings, open_run_snapshot
from trainshed.problems.model_card import ModelCard, TargetRule
from trainshed.project.definition import Project
from trainshed.project.overrides import Overrides
from trainshed_jobs.explain import report
from trainshed_jobs.runtime import loading
from trainshed_jobs.steps import training

# For tests whose queries and store operations other tests already cover on both backends.
local_storage_only = pytest.mark.parametrize("context", ["directory and sqlite"], indirect=True)


def extract_features(inputs):
    if inputs.dtype.names:
        numeric_columns = [
            inputs[name] for name in inputs.dtype.names if inputs[name].dtype.kind == "f"
        ]
        return np.nan_to_num(np.column_stack(numeric_columns), nan=0.5)
    return inputs.max(axis=(1, 2)) / 255


def load_model(file, with_embeddings=False):
    with zipfile.ZipFile(file) as archive:
        centroids = list(map(np.array, json.loads(archive.read("centres"))))

    def predict(inputs):
        distances = [
            ((extract_features(inputs)[:, None] - array) ** 2).sum(axis=2) for array in centroids
        ]
        outputs = [softmax(-12 * array, axis=1) for array in distances]
        return np.hstack(outputs + [extract_features(inputs)] * with_embeddings, dtype=np.float32)

    return predict


class PipelineHarness:
    def __init__(self, context, directory, monkeypatch):
        self.context, self.directory = context, directory
        self.data = directory / "data"
        self.trained_candidates, self.failing_candidates = [], set()
        self.add_images("disc", "square")
        monkeypatch.setattr(loading, "load_model", load_model)
        monkeypatch.setattr(report, "explain_image_model", lambda *_: {})
        monkeypatch.setattr(training, "run_train_step", self._train)

    def add_images(self, *classes, seed=0):
        write_shapes(self.data, classes, per_class=50, size=16, seed=seed)

    def plan_run(self, force=False, **config):
        recipe = "mlp" if "label" in config else "scratch"
        config = {
            "name": "shapes",
            "data": str(self.data),
            "candidates": [{"recipe": recipe}],
        } | config
        return plan_training(
            self.context, Project(**config), Overrides(force=force), origin=uuid.uuid4().hex
        )

    def run_training(self, **config):
        return run_pipeline(self.context, self.plan_run(**config))

    def run_prediction(self, input, output, **options):
        run_id = plan_prediction(
            self.context, "shapes", str(input), str(output), origin=uuid.uuid4().hex, **options
        )
        return run_pipeline(self.context, run_id)

    def read_champion_json(self):
        return json.loads(self.context.store.read("projects/shapes/champion.json"))

    def _train(self, attempt):
        if attempt.part in self.failing_candidates:
            raise TrainshedError("The loss is not finite.")
        snapshot, settings = (
            open_run_snapshot(attempt),
            get_untrained_settings(attempt)[attempt.part],
        )
        if reuse_weights(attempt, snapshot, settings):
            return
        self.trained_candidates.append(attempt.part)
        first, *further_targets = (
            TargetRule(name=name, classes=classes, decision_weights=[1] * len(classes))
            for name, classes, _ in snapshot.targets
        )
        card = ModelCard(
            **first.model_dump(exclude={"name"}),
            target=first.name,
            further_targets=further_targets,
            input_shape=settings.input_shape,
            columns=snapshot.columns,
        )
        features = extract_features(snapshot.get_model_inputs(card, "train")[:])
        centroids = [
            [
                features[labels == index].mean(axis=0).tolist()
                for index in range(len(target.classes))
            ]
            for target, labels in zip(
                card.targets, snapshot.get_examples("train").target_labels.T, strict=True
            )
        ]
        file = self.directory / uuid.uuid4().hex / "model.keras"
        file.parent.mkdir()
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("centres", json.dumps(centroids))
        card.write_to_archive(file)
        get_reference_class(card).fit(
            snapshot,
            card,
            lambda split, rows: extract_features(snapshot.get_model_inputs(card, split)[rows]),
        ).write_to_archive(file)
        record_epoch(attempt, {"epoch": 1, "phase": "train", "loss": 0.5, "accuracy": 0.9})
        probabilities = {
            split: load_model(file)(snapshot.get_model_inputs(card, split)[:])
            for split in ("validation", "test")
        }
        record_model(
            attempt, snapshot, settings, file, probabilities, parameters=6, seconds=0.1, hardware={}
        )
