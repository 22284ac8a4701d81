import numpy as np
from PIL import Image

from tests.jobs.helpers import compute_accuracy, create_settings, run_training
from trainshed.config.data import DataSettings
from trainshed.modalities.snapshotting import take_snapshot
from trainshed.recipes import embeddings
from trainshed_jobs.runtime.inference import Predictor


def write_plates(directory, per_class=40):
    """Write images of smooth random texture, half of them with one dark spot of 6×6 pixels."""
    random = np.random.default_rng(0)
    for label in ("sound", "spot"):
        (directory / label).mkdir(parents=True)
        for index in range(per_class):
            texture = Image.fromarray(random.integers(100, 220, (6, 12), np.uint8))
            pixels = np.array(texture.resize((392, 196), Image.Resampling.BICUBIC))
            if label == "spot":
                row, column = random.integers(10, (180, 376))
                pixels[row : row + 6, column : column + 6] = 0
            Image.fromarray(pixels).save(directory / label / f"{index}.png")
    return directory


def test_a_small_spot_is_found_at_the_images_own_aspect_ratio(store, tmp_path):
    source = DataSettings(data=str(write_plates(tmp_path / "plates")))
    snapshot = take_snapshot(store, "plates", source, needs_detail=True)
    settings = create_settings(
        snapshot, "patches", effort="standard", backbone="resnet18", epochs=15
    )

    result, epochs = run_training(store, snapshot, settings, tmp_path)

    assert settings.detail_shape == (196, 392, 1)
    assert list(dict.fromkeys(each["phase"] for each in epochs)) == [
        "head",
        "patches",
        "detail-head",
        "detail-patches",
    ]
    assert compute_accuracy(result, snapshot) > 0.9
    predictor = Predictor(result.model_file)
    actual = predictor.predict_probabilities(snapshot.get_model_inputs(predictor.card, "test"))
    np.testing.assert_allclose(actual, result.probabilities["test"], atol=0.005)
    stored_keys = {entry.key for entry in store.list("projects/plates/embeddings")}
    assert embeddings.list_used_keys(store, snapshot, [settings]) == stored_keys
