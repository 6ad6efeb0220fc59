"""Regenerate the weight-free ONNX templates in skfuse/_onnx/templates.

Run ``python -m benchmarks.onnx_templates`` after a change to a preset's networks. It traces the
missing templates and deletes the unused ones. After a change to a network's code, increment
`_TEMPLATE_VERSION` in skfuse/_onnx/description.py first.
"""

import gzip
from collections.abc import Iterator

from skfuse import CNNEmbedder, HybridSegmenter, ViTEmbedder
from skfuse._embedding.base import BaseEmbedder
from skfuse._onnx.description import NetworkDescription
from skfuse._onnx.template_store import TEMPLATE_DIRECTORY, get_shipped_path
from skfuse._onnx.tracing import trace_template
from skfuse._presets.blocks import make_image_blocks
from skfuse._presets.classifiers import PRESETS
from skfuse._segmentation.jobs import LogitsJob

DINO_MODEL_NAME = "vit_small_patch14_dinov2.lvd142m"
MASK_POOLING = ("mean", "center", "lesion", "skin")


def iter_embedders() -> Iterator[BaseEmbedder]:
    """Yield the embedders of the presets, of the defaults, and of earlier releases' presets."""
    for preset in PRESETS:
        for _, block in make_image_blocks(preset, "cpu", 0):
            if isinstance(block, BaseEmbedder):
                yield block
    yield CNNEmbedder()
    yield ViTEmbedder()
    yield CNNEmbedder(pooling=MASK_POOLING)
    yield ViTEmbedder(pooling=MASK_POOLING)
    yield ViTEmbedder(DINO_MODEL_NAME, image_size=168, pooling=MASK_POOLING)


def list_shipped_networks() -> list[NetworkDescription]:
    """Describe each network whose template is in the package, with its pretrained weights."""
    configs = [(embedder, embedder._make_config()) for embedder in iter_embedders()]
    tuned_embedder = CNNEmbedder()  # as FineTunedClassifier configures it
    configs.append((tuned_embedder, tuned_embedder._make_config()._replace(layers="whole")))
    descriptions = [LogitsJob(HybridSegmenter.pretrained()).describe_network()]
    for embedder, config in configs:
        embedder._fit_pretrained(config)
        descriptions.append(embedder._make_job().describe_network())
    return list({description.template_key: description for description in descriptions}.values())


def main() -> None:
    """Trace the missing templates, and delete the unused ones."""
    unused_paths = set(TEMPLATE_DIRECTORY.iterdir())
    for description in list_shipped_networks():
        path = get_shipped_path(description.template_key)
        unused_paths.discard(path)
        if not path.exists():
            network = description.build_module(description.load_weights())
            template = trace_template(network, description.input_shape)
            path.write_bytes(gzip.compress(template, mtime=0))
        print(path.name, description.architecture)
    for path in unused_paths:
        path.unlink()


if __name__ == "__main__":
    main()
