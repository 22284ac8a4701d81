import pytest

from trainshed.modalities.image.required_shapes import get_detail_size


@pytest.mark.parametrize(
    ("shape", "image_count", "expected"),
    [
        ((1270, 500, 1), 400, (532, 210)),
        ((1200, 1200, 3), 400, (336, 336)),
        ((3000, 3000, 3), 1250, (672, 672)),
        ((3000, 3000, 3), 1251, (336, 336)),
        ((280, 252, 3), 400, (280, 252)),
        ((32, 32, 3), 400, None),
        ((3000, 3000, 3), 5001, None),
        (None, 0, None),
    ],
)
def test_detail_size_keeps_the_aspect_ratio_and_does_not_enlarge(shape, image_count, expected):
    assert get_detail_size(shape, image_count) == expected
