"""Loading of a saved model. Keras is imported on the first call."""

from functools import lru_cache, partial
from pathlib import Path

from trainshed.common.errors import TrainshedError
from trainshed.inference.labelling import PredictFunction


@lru_cache(maxsize=1)  # the steps of one run in one process all use the same version
def load_model(file: Path, with_embeddings: bool = False) -> PredictFunction:
    """`with_embeddings` appends each input's embedding to its outputs, from the same pass."""
    from trainshed_jobs.runtime.embedding import append_embedding_output
    from trainshed_jobs.runtime.inference import Predictor, compute_outputs

    try:
        predictor = Predictor(file)
        if with_embeddings:
            return partial(compute_outputs, append_embedding_output(predictor.model))
        return predictor.predict_probabilities
    except Exception as error:  # Keras and its file formats share no narrower base
        raise TrainshedError(f"The model {file} does not load: {error}") from error
