"""Compare prediction throughput with the bare model and a plain Keras script.

Usage: python benchmarks/predict.py NAME DIRECTORY
NAME has a champion where the TRAINSHED_* variables point. DIRECTORY holds JPEG or PNG images.
Model loading is excluded, and each method is warmed up first.
"""

import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np

from trainshed.database.context import StorageContext
from trainshed.modalities.image.decode import decode_image
from trainshed.modalities.image.inputs import list_inputs
from trainshed.pipeline.execution import run_pipeline
from trainshed.pipeline.prediction_planning import plan_prediction
from trainshed.registry.champions import fetch_model_file
from trainshed.registry.versions import get_version
from trainshed_jobs.runtime.backend import keras
from trainshed_jobs.runtime.inference import Predictor


def measure_min_seconds(function: Callable[[], object]) -> float:
    """Return the minimum of three calls; the first also traces the model."""
    durations = []
    for _ in range(3):
        started = time.perf_counter()
        function()
        durations.append(time.perf_counter() - started)
    return min(durations)


def main(name: str, directory: str) -> None:
    context = StorageContext.open()
    runner = Predictor(fetch_model_file(context, get_version(context, name)))
    height, width, channels = shape = runner.card.input_shape
    decoded = np.stack(
        [decode_image(image_input.read(), shape) for image_input in list_inputs(directory)]
    )

    def predict_with_keras() -> None:
        color_mode = "rgb" if channels == 3 else "grayscale"
        images = keras.utils.image_dataset_from_directory(
            directory, labels=None, image_size=(height, width), color_mode=color_mode, verbose=False
        )
        runner.model.predict(images, verbose=0)

    def predict_with_trainshed() -> None:
        with tempfile.TemporaryDirectory() as temporary_directory:
            run_id = plan_prediction(
                context,
                name,
                directory,
                f"{temporary_directory}/out.csv",
                origin=temporary_directory,
            )
            assert run_pipeline(context, run_id).status == "succeeded"

    methods = {
        "bare model on decoded batches": lambda: runner.predict_probabilities(decoded),
        "plain Keras script": predict_with_keras,
        "Trainshed, files to CSV": predict_with_trainshed,
    }
    rates = {
        method: len(decoded) / measure_min_seconds(function) for method, function in methods.items()
    }
    *_, trainshed_rate = rates.values()
    for method, rate in rates.items():
        print(f"{method:32}{rate:8.0f} images/s   Trainshed is {trainshed_rate / rate:.2f}×")


if __name__ == "__main__":
    main(*sys.argv[1:])
