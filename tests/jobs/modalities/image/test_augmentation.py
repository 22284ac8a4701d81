import numpy as np
import pytest

from trainshed.config.augmentation import Augmentation
from trainshed_jobs.modalities.image.augmentation import AugmentationLayer, Augmenter

COUNT = 200


def augment_image(image, epoch=0, **options):
    """Return COUNT augmented copies of `image`."""
    pixels = np.repeat(image[None], COUNT, axis=0).astype(np.float32)
    augmenter = Augmenter(Augmentation(**options), pixels, np.zeros(COUNT, int))
    matrices = augmenter.sample_parameters(np.arange(COUNT), epoch, np.random.default_rng(0))
    return np.array(AugmentationLayer(Augmentation(**options))(pixels, *matrices))


def create_noise(channels=3):
    return np.random.default_rng(0).integers(0, 256, (9, 12, channels))


def locate_augmented_dot(**options):
    """Return the offsets from the centre of a 41×61 image of a dot that starts 10 rows below it."""
    image = np.zeros((41, 61, 1))
    image[29:32, 29:32] = 255
    copies = augment_image(image, **options)[..., 0]
    centroids = np.einsum("nyx,ayx->an", copies, np.indices((41, 61))) / copies.sum(axis=(1, 2))
    return centroids[0] - 20, centroids[1] - 30


def assert_range(values, minimum, maximum):
    margin = (maximum - minimum) / 20
    assert (values.min(), values.max()) == pytest.approx((minimum, maximum), abs=margin)


@pytest.mark.parametrize("channels", [1, 3])
def test_default_augmentation_is_identity(channels):
    np.testing.assert_allclose(
        augment_image(create_noise(channels))[7], create_noise(channels), atol=1e-3
    )


@pytest.mark.parametrize(("key", "axis"), [("flip", 1), ("flip_vertical", 0)])
def test_flips_are_exact_and_alternate_between_epochs(key, axis):
    views = [augment_image(create_noise(), epoch, **{key: True})[0].round() for epoch in range(4)]
    assert sum(np.array_equal(view, create_noise()) for view in views) == 2
    assert sum(np.array_equal(view, np.flip(create_noise(), axis)) for view in views) == 2


def test_nearest_pixel_path_matches_interpolation():
    options = {"flip": True, "flip_vertical": True, "shift": 0.4}
    np.testing.assert_allclose(
        augment_image(create_noise(), **options),
        augment_image(create_noise(), **options, zoom=1e-9, hue=1e-9),
        atol=1e-3,
    )


def test_geometric_transforms_cover_configured_range():
    row_offsets, column_offsets = locate_augmented_dot(shift=0.1)
    assert_range(row_offsets, 6, 14)
    assert_range(column_offsets, -6, 6)

    row_offsets, column_offsets = locate_augmented_dot(rotation=30)
    assert_range(np.degrees(np.arctan2(column_offsets, row_offsets)), -30, 30)
    np.testing.assert_allclose(np.hypot(row_offsets, column_offsets), 10, atol=0.1)

    assert_range(locate_augmented_dot(zoom=0.3)[0], 7, 13)

    row_offsets, column_offsets = locate_augmented_dot(shear=0.3)
    assert_range(column_offsets, -3, 3)
    np.testing.assert_allclose(row_offsets, 10, atol=0.1)


def test_colour_transforms_cover_configured_range():
    image = np.tile([150, 100, 100], (4, 4, 1))
    luma = np.array([0.299, 0.587, 0.114])

    assert_range(augment_image(image, brightness=0.2)[:, 0, 0, 1], 80, 120)
    assert_range(augment_image(image, contrast=0.4)[:, 0, 0, 1], 127.5 - 38.5, 127.5 - 16.5)
    saturated, hue_shifted = (
        augment_image(image, saturation=0.5)[:, 0, 0],
        augment_image(image, hue=0.5)[:, 0, 0],
    )
    assert_range(saturated[:, 0] - saturated[:, 1], 25, 75)
    assert set(hue_shifted.argmax(axis=1)) == {0, 1, 2}
    for colours in (saturated, hue_shifted):
        np.testing.assert_allclose(colours @ luma, image[0, 0] @ luma, atol=0.01)


def test_cutout_erases_one_rectangle_of_the_given_size():
    is_erased = augment_image(np.zeros((16, 32, 3)), cutout=0.25)[..., 0] > 0

    heights, widths = is_erased.any(axis=2).sum(axis=1), is_erased.any(axis=1).sum(axis=1)
    assert (heights.min(), heights.max(), widths.min(), widths.max()) == (2, 4, 4, 8)
    np.testing.assert_array_equal(is_erased.sum(axis=(1, 2)), heights * widths)
