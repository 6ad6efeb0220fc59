"""Compose a job's graph from a template, its weights and its test-time augmentation."""

import numpy as np
import onnx

from .._cache.store import ArrayDict
from .._extraction.views import compute_zoom_margins
from .description import NetworkDescription
from .graph import BATCH_DIMENSION, GraphBuilder, get_shape

INPUT_NAME = "pixels"
OUTPUT_NAME = "outputs"
_BEFORE_FIRST_INDEX = np.iinfo(np.int64).min  # the end of a reversed slice


def compose_model(
    description: NetworkDescription, template: onnx.ModelProto, weights: ArrayDict
) -> onnx.ModelProto:
    """Return the graph from uint8 pixels of shape (n, H, W, C) to the mean output of the views."""
    channel_count, height, width = description.input_shape
    builder = GraphBuilder()
    pixels = builder.add_input(
        INPUT_NAME, np.uint8, [BATCH_DIMENSION, height, width, channel_count]
    )
    pixels = builder.add_node("Transpose", pixels, perm=[0, 3, 1, 2])
    pixels = builder.add_node("Cast", pixels, to=onnx.TensorProto.FLOAT)
    view_batch = _add_view_batch(builder, description, pixels)
    view_outputs = builder.add_graph(template, view_batch, weights)
    output_shape = get_shape(template.graph.output[0])[1:]
    outputs = _add_view_mean(builder, description, view_outputs, output_shape)
    if description.is_output_map:
        outputs = builder.add_node("Squeeze", outputs, [1])
        output_shape = output_shape[1:]
    builder.add_output(OUTPUT_NAME, outputs, np.float32, [BATCH_DIMENSION, *output_shape])
    return builder.get_model()


def _add_view_batch(builder: GraphBuilder, description: NetworkDescription, pixels: str) -> str:
    """Concatenate the views along the batch axis, so that the network appears once."""
    zoomed_pixels = pixels
    if any(view.is_zoomed for view in description.views):
        zoomed_pixels = _add_zoom_and_transpose(builder, pixels, description.input_shape[1:])
    view_pixels = [
        _add_flip(builder, zoomed_pixels if view.is_zoomed else pixels, view.flip_axes)
        for view in description.views
    ]
    if len(view_pixels) == 1:
        return view_pixels[0]
    return builder.add_node("Concat", *view_pixels, axis=0)


def _add_view_mean(
    builder: GraphBuilder,
    description: NetworkDescription,
    view_outputs: str,
    output_shape: tuple[int, ...],
) -> str:
    view_count = len(description.views)
    if view_count == 1:
        return view_outputs
    stacked_outputs = builder.add_node("Reshape", view_outputs, [view_count, -1, *output_shape])
    aligned_outputs = []
    for view_index, view in enumerate(description.views):
        outputs = builder.add_node("Gather", stacked_outputs, view_index)
        if description.is_output_map:
            outputs = _add_flip(builder, outputs, view.flip_axes)
        aligned_outputs.append(outputs)
    return builder.add_node("Mean", *aligned_outputs)


def _add_flip(builder: GraphBuilder, batch: str, axes: list[int]) -> str:
    if not axes:
        return batch
    last_indices = [-1] * len(axes)
    end_indices = [_BEFORE_FIRST_INDEX] * len(axes)
    steps = [-1] * len(axes)
    return builder.add_node("Slice", batch, last_indices, end_indices, axes, steps)


def _add_zoom_and_transpose(builder: GraphBuilder, pixels: str, size: tuple[int, int]) -> str:
    margins = np.array(compute_zoom_margins(size))
    center_crop = builder.add_node("Slice", pixels, margins, size - margins, [2, 3])
    transposed_crop = builder.add_node("Transpose", center_crop, perm=[0, 1, 3, 2])
    return builder.add_node(
        "Resize",
        transposed_crop,
        "",
        "",
        size,
        axes=[2, 3],
        mode="linear",
        antialias=1,
        exclude_outside=1,
    )
