"""Export of the segmentation network to ONNX."""

import numpy as np

from .._extraction.views import list_views
from .._onnx.graph import BATCH_DIMENSION, GraphBuilder
from .._onnx.models import make_onnx_model
from .._utils.files import write_atomically
from .._utils.typing import FilePath
from .jobs import LogitsJob


def export_onnx(job: LogitsJob, path: FilePath) -> None:
    """Write the graph from uint8 images, (n, H, W, 3), to lesion probabilities, (n, H, W)."""
    description = job.describe_network()._replace(views=list_views(average_flips=False))
    builder = GraphBuilder()
    images = builder.add_input("images", np.uint8, [BATCH_DIMENSION, *job.image_size, 3])
    logits = builder.add_graph(make_onnx_model(description), images)
    if not job.architecture.sharpen:
        logits = builder.add_node(
            "Resize", logits, "", "", job.image_size, axes=[1, 2], mode="linear"
        )
    probabilities = builder.add_node("Sigmoid", logits)
    builder.add_output(
        "probabilities", probabilities, np.float32, [BATCH_DIMENSION, *job.image_size]
    )
    with write_atomically(path) as file:
        file.write(builder.get_model().SerializeToString())
