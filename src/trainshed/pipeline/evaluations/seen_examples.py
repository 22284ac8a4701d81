"""The examples that an imported model may have trained on."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from trainshed.storage import Store

SEEN_FILE = "seen.npz"


class SeenExamples(NamedTuple):
    mask: np.ndarray
    """Selects examples of the snapshot that was taken at the import, bool (example_count,)."""
    keys: np.ndarray
    """The input keys of the declared training data, which may enter the project later: uint64."""

    @classmethod
    def load(cls, store: Store, model_prefix: str, sha256: Mapping[str, str]) -> Self | None:
        """Return None for a model that was not imported."""
        if SEEN_FILE not in sha256:
            return None
        with np.load(
            store.get_verified_path(f"{model_prefix}/{SEEN_FILE}", sha256[SEEN_FILE])
        ) as file:
            return cls(**file)
