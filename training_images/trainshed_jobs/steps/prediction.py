"""The predict step, which loads a saved model."""

from trainshed.pipeline.attempts import Attempt
from trainshed.pipeline.steps import prediction
from trainshed_jobs.runtime import loading


def run_predict_step(attempt: Attempt) -> None:
    prediction.run_predict_step(attempt, loading.load_model)
