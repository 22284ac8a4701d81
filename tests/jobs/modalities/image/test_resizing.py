import numpy as np

from trainshed_jobs.modalities.image.resizing import resize_images


def test_downscaling_does_not_alias():
    stripes = np.tile([[0.0], [0.0], [255.0]], (1, 48, 16, 1))
    np.testing.assert_allclose(resize_images(stripes, (14, 14)), 85, rtol=1e-5)
