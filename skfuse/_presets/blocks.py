"""The feature blocks and the augmenter of each preset."""

from sklearn.base import BaseEstimator

from .._asurf.extractor import HessianASURFExtractor
from .._embedding.timm_embedders import CNNEmbedder, ViTEmbedder
from .._preprocessing.augmenter import ImageAugmenter
from .._utils.typing import RandomStateLike

_DINO_MODEL_NAME = "vit_small_patch14_dinov2.lvd142m"
# Pooling over the skin too would expose the head to rulers and ink.
_POOLING = ("center", "lesion")


def make_image_blocks(
    preset: str, device: str, random_state: RandomStateLike
) -> list[tuple[str, BaseEstimator]]:
    """Make the (name, transformer) pairs that `preset` applies to one image input."""
    cnn = CNNEmbedder(pooling=_POOLING, crop=True, device=device)
    vit = ViTEmbedder(layers=(2, 4), pooling=_POOLING, crop=True, device=device)
    asurf = HessianASURFExtractor(crop=True, device=device, random_state=random_state)
    blocks = [("cnn", cnn), ("vit", vit), ("asurf", asurf)]
    if preset != "fast":
        dino = ViTEmbedder(
            _DINO_MODEL_NAME,
            layers=(5, 9),
            pooling=("cls", *_POOLING),
            crop=True,
            image_size=140,
            device=device,
        )
        blocks.append(("dino", dino))
    return blocks


def make_augmenter(random_state: RandomStateLike) -> ImageAugmenter:
    """Make the sampler that precedes the feature blocks of every preset."""
    # Only rare classes are augmented, so rotation artifacts would leak the class.
    return ImageAugmenter(
        max_views=1, rotation=0, scale=0, recapture=0.5, random_state=random_state
    )
