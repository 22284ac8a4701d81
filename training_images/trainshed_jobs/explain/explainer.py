"""Feature maps, Grad-CAM heatmaps and filter visualisations of a saved image model."""

import math

import numpy as np
from scipy.ndimage import gaussian_filter

from trainshed.reporting.insight import LayerSummary
from trainshed_jobs.explain.gradients import compile_gradient
from trainshed_jobs.explain.tracing import qualify_layer_names, trace_layers
from trainshed_jobs.runtime.backend import keras, ops

CHANNELS_PER_LAYER = 8
MAX_FEATURE_MAP_LAYERS = 6
ASCENT_STEPS = 16
# Gradient ascent through a whole large backbone would take longer than fine-tuning it.
MAX_ASCENT_PARAMETERS = 1_800_000
# `Identity` marks the end of a transformer's block.
FEATURE_MAP_LAYER_TYPES = (
    *("Conv2D", "DepthwiseConv2D", "SeparableConv2D", "Conv2DTranspose"),
    *("MaxPooling2D", "AveragePooling2D", "Identity"),
)


class Explainer:
    """Renames the layers of nested models in place, so `model` must not be shared."""

    def __init__(self, model: keras.Model) -> None:
        qualify_layer_names(model)
        self._model = model
        self._calls = trace_layers(model, {})
        self.layers: list[LayerSummary] = []
        last_grid: tuple[int, int] | None = None
        for layer, _, output in self._calls.values():
            shape = tuple(output.shape[1:])
            grid = None
            if len(shape) == 3 and shape[:2] != (1, 1):
                grid = last_grid = (shape[0], shape[1])
            elif len(shape) == 2 and last_grid and shape[0] == 1 + math.prod(last_grid):
                grid = last_grid  # a transformer's class token, then one token per patch
            self.layers.append(
                LayerSummary(layer.name, type(layer).__name__, shape, layer.count_params(), grid)
            )
        # The layers before `normalise` only resize the image.
        start = next((i for i, layer in enumerate(self.layers) if layer.name == "normalise"), 0)
        self._first_layer = self.layers[start]
        self._spatial_layers = [layer for layer in self.layers[start:] if layer.grid]

    def compute_feature_maps(self, image: np.ndarray) -> dict[LayerSummary, np.ndarray]:
        """Return the highest-variance channels of evenly spaced layers.

        `image` is (height, width, channels). Each value is (channel_count, rows, columns).
        """
        layers = _select_evenly(
            [layer for layer in self._spatial_layers if layer.kind in FEATURE_MAP_LAYER_TYPES],
            MAX_FEATURE_MAP_LAYERS,
        )
        if not layers:
            return {}
        feature_maps = {}
        for layer, output in zip(
            layers, self._compute_layer_outputs(layers, image[None]), strict=True
        ):
            maps = _reshape_to_grid(layer, output)[0].transpose(2, 0, 1)
            feature_maps[layer] = maps[np.argsort(-maps.std(axis=(1, 2)))[:CHANNELS_PER_LAYER]]
        return feature_maps

    def compute_grad_cam(
        self, images: np.ndarray, labels: np.ndarray, class_count: int
    ) -> np.ndarray:
        """Compute Grad-CAM (Selvaraju and others, 2017): max(0, Σₖ ∂y/∂Aᵏ (Aᵏ − mᵏ)).

        A is the output of the last spatial layer, or the image if there is no convolution. y is
        the label's logit minus the mean logit, since softmax is shift-invariant. Each channel's
        median m is subtracted, because a deep cell's receptive field is the whole image, so every
        cell carries some evidence. Gradients are not pooled over cells (Draelos and Carin, 2020),
        which is equivalent before average pooling.

        Args:
            images: Pixels from 0 to 255, (n, height, width, channels).
            labels: Class indices of the first target, int (n,).
            class_count: The first target's number of classes.

        Returns:
            Heatmaps from 0 to 1, (n, rows, columns).
        """
        # A transformer's last blocks copy the prediction into every patch token.
        blocks = [layer for layer in self._spatial_layers if layer.kind == "Identity"]
        target_layer = blocks[len(blocks) * 3 // 4] if blocks else self._spatial_layers[-1]
        (activations,) = self._compute_layer_outputs([target_layer], images)
        # Other branches may read the pixels. They are also an output, in case none does.
        # Name every new layer: an automatic name could collide with one in the saved model.
        pixels, activation_input = (
            self._model.input,
            keras.Input(target_layer.shape, name=f"{target_layer.name}.input"),
        )
        logits = trace_layers(self._model, {target_layer.name: activation_input})["logits"].output
        head = keras.Model([pixels, activation_input], [logits, pixels])
        contrast = np.eye(class_count, dtype=np.float32)[labels] - (class_count > 1) / class_count
        image_tensor = ops.convert_to_tensor(images, "float32")
        compute_gradient = compile_gradient(
            lambda x: ops.sum(head([image_tensor, x])[0][:, :class_count] * contrast)
        )
        cells = _reshape_to_grid(target_layer, activations)
        cells = cells - np.median(cells, axis=(1, 2), keepdims=True)
        heatmaps = np.maximum(
            (_reshape_to_grid(target_layer, compute_gradient(activations)) * cells).sum(axis=-1), 0
        )
        return heatmaps / heatmaps.max(axis=(1, 2), keepdims=True).clip(1e-12)

    def visualise_filters(self) -> dict[LayerSummary, np.ndarray]:
        """Maximise filter activations of early layers by gradient ascent on the input.

        Each value holds pixels from 0 to 255, (CHANNELS_PER_LAYER, height, width, channels).
        """
        cumulative_parameters = dict(
            zip(self.layers, np.cumsum([layer.weights for layer in self.layers]), strict=True)
        )
        early_layers = [
            layer
            for layer in self._spatial_layers
            if layer.kind in FEATURE_MAP_LAYER_TYPES
            and cumulative_parameters[layer] < MAX_ASCENT_PARAMETERS
        ]
        layers = _select_evenly([layer for layer in early_layers if "Pooling" not in layer.kind], 3)
        if not layers:
            return {}
        start = self._calls[self._first_layer.name].input
        extractor = keras.Model(start, [self._calls[layer.name].output for layer in layers])

        def sum_activations(x: object) -> object:
            """`x` holds one image per visualised filter, grouped by layer."""
            total = 0
            for index, output in enumerate(keras.tree.flatten(extractor(x))):
                layer_output = output[index * CHANNELS_PER_LAYER : (index + 1) * CHANNELS_PER_LAYER]
                filter_indices = np.linspace(
                    0, layer_output.shape[-1] - 1, CHANNELS_PER_LAYER
                ).astype(int)
                means = ops.mean(layer_output, axis=tuple(range(1, len(layer_output.shape) - 1)))
                total += ops.sum(
                    means * np.eye(layer_output.shape[-1], dtype=np.float32)[filter_indices]
                )
            return total

        compute_gradient = compile_gradient(sum_activations)
        images = np.random.default_rng(0).normal(
            128, 8, (len(layers) * CHANNELS_PER_LAYER, *start.shape[1:])
        )
        for _ in range(ASCENT_STEPS):
            # Blurring the gradient suppresses high-frequency noise.
            step = gaussian_filter(compute_gradient(images), (0, 0.6, 0.6, 0))
            step_rms = np.sqrt(np.square(step).mean(axis=(1, 2, 3), keepdims=True)).clip(1e-20)
            images = np.clip(images + 12 * step / step_rms, 0, 255)
        return dict(zip(layers, np.split(images, len(layers)), strict=True))

    def _compute_layer_outputs(
        self, layers: list[LayerSummary], images: np.ndarray
    ) -> list[np.ndarray]:
        extractor = keras.Model(
            self._model.input, [self._calls[layer.name].output for layer in layers]
        )
        return [
            ops.convert_to_numpy(output)
            for output in keras.tree.flatten(extractor(images.astype(np.float32)))
        ]


def _reshape_to_grid(layer: LayerSummary, values: np.ndarray) -> np.ndarray:
    assert layer.grid
    return values if values.ndim == 4 else values[:, 1:].reshape(len(values), *layer.grid, -1)


def _select_evenly(layers: list[LayerSummary], max_count: int) -> list[LayerSummary]:
    """Return at most `max_count` evenly spaced layers, including the first and the last."""
    indices = np.linspace(0, len(layers) - 1, min(max_count, len(layers))).round().astype(int)
    return [layers[i] for i in indices]
