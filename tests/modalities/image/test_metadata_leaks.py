import numpy as np
import pytest
from PIL import Image

from trainshed.config.data import DataSettings
from trainshed.modalities.snapshotting import take_snapshot
from trainshed.storage import open_store


@pytest.mark.parametrize(
    ("bad_path", "bad_width", "expected"),
    [
        ("bad/line_a/{}.png", 16, []),
        ("bad/line_a/{}.png", 20, ["size"]),
        ("bad/line_a/{}.bmp", 16, ["format"]),
        ("bad/line_b/{}.png", 16, ["directory"]),
    ],
)
def test_file_property_that_predicts_the_class_blocks_promotion(
    tmp_path, bad_path, bad_width, expected
):
    random = np.random.default_rng(0)
    for path, width in (("good/line_a/{}.png", 16), (bad_path, bad_width)):
        for index in range(30):
            file = tmp_path / "data" / path.format(index)
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(256, size=(16, width, 3), dtype=np.uint8)).save(file)
    settings = DataSettings(data=str(tmp_path / "data"))
    findings = take_snapshot(open_store(str(tmp_path / "store")), "p", settings).summary.findings
    assert [finding.subject for finding in findings if finding.blocks_promotion] == expected
