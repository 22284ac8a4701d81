"""AutoGluon on the same splits: its default preset for a table, `medium_quality` for images.

JOB has `source`, `metric` and, for images, `time_limit`. A table has the columns `label` and
`split`; a directory of images has the layout SPLIT/CLASS/FILE. Prints the test scores by name.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from job import JOB
from sklearn import metrics


def score_classes(labels: pd.Series, probabilities: pd.DataFrame) -> dict[str, float]:
    classes = sorted(probabilities.columns)
    predicted = probabilities.idxmax(axis=1)
    return {
        "log_loss": metrics.log_loss(labels, probabilities[classes], labels=classes),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
    }


def score_table(file: Path, directory: str) -> dict[str, float]:
    from autogluon.tabular import TabularPredictor

    table = pd.read_csv(file)
    is_test = table.pop("split") == "test"
    is_regression, test = JOB["metric"] == "rmse", table[is_test]
    predictor = TabularPredictor(
        "label", "regression" if is_regression else None, JOB["metric"], path=directory
    )
    predictor.fit(table[~is_test])  # it chooses its own holdout
    if is_regression:
        return {"rmse": float(np.sqrt(np.mean((predictor.predict(test) - test["label"]) ** 2)))}
    return score_classes(test["label"], predictor.predict_proba(test))


def score_images(root: Path, directory: str) -> dict[str, float]:
    from autogluon.multimodal import MultiModalPredictor

    train, validation, test = (
        pd.DataFrame(
            {"image": str(file), "label": file.parent.name}
            for file in sorted(root.glob(f"{split}/*/*"))
        )
        for split in ("train", "validation", "test")
    )
    predictor = MultiModalPredictor("label", presets="medium_quality", path=f"{directory}/model")
    predictor.fit(
        train,
        tuning_data=validation,
        time_limit=JOB["time_limit"],
        hyperparameters={"env.num_workers": 0, "env.num_workers_inference": 0},
    )
    return score_classes(test["label"], predictor.predict_proba(test))


def main() -> None:
    source = Path(JOB["source"])
    with tempfile.TemporaryDirectory() as directory:
        scores = (score_images if source.is_dir() else score_table)(source, directory)
    print("\n" + json.dumps(scores))


if __name__ == "__main__":
    main()
