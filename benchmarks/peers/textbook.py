"""The models of Keras's textbooks and tutorials, trained as they are there, in float32.

Photographs are decoded once and kept in memory, which is faster than the books' generators.
"""

import time
from pathlib import Path

import keras
import numpy as np
from job import JOB, print_result, read_examples
from keras.layers import Conv2D, Dense, Dropout, Flatten, MaxPooling2D


def build_conv_block(width: int, kernel_size: int = 3, padding: str = "valid") -> list[keras.Layer]:
    return [Conv2D(width, kernel_size, padding=padding, activation="relu"), MaxPooling2D()]


def build_dense_layers(*widths: int) -> list[keras.Layer]:
    return [Flatten(), *(Dense(width, activation="relu") for width in widths)]


def build_recipe(name: str) -> tuple[list[keras.Layer], keras.Optimizer, int]:
    """Return the hidden layers, the optimizer and the batch size."""
    match name:
        case "convnet":
            layers = [layer for width in (32, 64, 128, 128) for layer in build_conv_block(width)]
            return [*layers, *build_dense_layers(512)], keras.optimizers.RMSprop(1e-4), 20
        case "lenet5":
            layers = [
                *build_conv_block(6, 5, "same"),
                *build_conv_block(16, 5),
                *build_dense_layers(120, 84),
            ]
            return layers, keras.optimizers.Adam(), 128
        case "dense128":
            return build_dense_layers(128), keras.optimizers.Adam(), 32
        case "three-block":
            blocks = [[*build_conv_block(width, 3, "same"), Dropout(0.2)] for width in (16, 32, 64)]
            layers = [layer for block in blocks for layer in block]
            return [*layers, *build_dense_layers(256), Dropout(0.5)], keras.optimizers.Adam(), 64
    raise ValueError(name)


def load_images(inputs: list[str]) -> np.ndarray:
    source = Path(JOB["source"])
    if source.is_dir():
        images = [keras.utils.load_img(source / name, target_size=(150, 150)) for name in inputs]
    else:
        arrays = dict(np.load(source))
        row_references = (name.removesuffix("]").split("[") for name in inputs)  # as in x_train[7]
        images = [np.atleast_3d(arrays[array][int(row)]) for array, row in row_references]
    return np.array(images, np.float32) / 255


def main() -> None:
    keras.utils.set_random_seed(JOB["seed"])
    splits = [read_examples(split) for split in ("train", "validation", "test")]
    classes = sorted({label for rows in splits for _, label in rows})
    train, validation, test = (
        (
            load_images([name for name, _ in rows]),
            np.array([classes.index(label) for _, label in rows]),
        )
        for rows in splits
    )
    layers, optimizer, batch_size = build_recipe(JOB["model"])
    is_binary = len(classes) == 2
    output_layer = (
        Dense(1, activation="sigmoid") if is_binary else Dense(len(classes), activation="softmax")
    )
    model = keras.Sequential([keras.Input(train[0].shape[1:]), *layers, output_layer])
    model.compile(
        optimizer, "binary_crossentropy" if is_binary else "sparse_categorical_crossentropy"
    )
    started = time.monotonic()
    model.fit(*train, batch_size, JOB["epochs"], validation_data=validation, verbose=0)
    fitting_seconds = time.monotonic() - started
    outputs = model.predict(test[0], verbose=0)
    predicted = outputs[:, 0] > 0.5 if is_binary else outputs.argmax(axis=1)
    print_result((predicted == test[1]).tolist(), fitting_seconds)


main()
