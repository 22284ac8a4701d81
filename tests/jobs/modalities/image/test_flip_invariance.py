import numpy as np
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_digits

from tests.images import draw_shape
from trainshed_jobs.modalities.image.flip_invariance import detect_flip_invariant_classes


def test_digits_are_not_flip_invariant():
    digits = load_digits()
    is_invariant = detect_flip_invariant_classes(digits.images[..., None] * 15, digits.target)
    assert not is_invariant.any()


def test_letters_are_not_flip_invariant_at_random_positions():
    random = np.random.default_rng(0)

    def draw_letter(text):
        image = Image.new("L", (64, 64), int(random.integers(100)))
        font = ImageFont.load_default(int(random.integers(18, 26)))
        ImageDraw.Draw(image).text(tuple(random.integers(12, 53, 2)), text, 255, font, anchor="mm")
        return np.array(image)[..., None]

    pixels = np.array([draw_letter(text) for text in "bdpq<>" for _ in range(40)])
    assert not detect_flip_invariant_classes(pixels, np.arange(240) // 40).any()


def test_only_symmetric_shapes_are_flip_invariant():
    names = ("disc", "ring", "square", "triangle")
    upright = np.array([draw_shape(name, n) for name in names for n in range(60)])
    pixels = np.concatenate([upright, np.rot90(upright[-60:], axes=(1, 2))])

    assert detect_flip_invariant_classes(pixels, np.arange(300) // 60).tolist() == [True] * 4 + [
        False
    ]
