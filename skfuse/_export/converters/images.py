"""Converters of the estimators that read images: embedders, segmenters and preprocessing."""

from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from ..._extraction.base import CachedTransformer
from ..._extraction.job import Job
from ..._images.decoded_image import MAX_CROP_SOURCE_SIDE
from ..._onnx.graph import get_shape
from ..._preprocessing import filters
from ..._preprocessing.preprocessor import ImagePreprocessor
from ..._segmentation import jobs as segmentation_jobs
from ..._segmentation import mask_jobs
from ..._segmentation.cropper import LesionCropper
from ..._segmentation.jobs import MaskJob
from ..._segmentation.postprocessing import BinarizationConfig
from ..._segmentation.segmenter import HybridSegmenter
from ..._torch.jobs import NetworkJob
from ..context import Data, ExportContext
from ..graph.tensor import Tensor, concatenate
from ..graph.weights import add_weights
from ..imaging import batches
from ..imaging.batches import ImageBatch
from ..imaging.masks import binarize_logits, compute_region
from ..imaging.resizing import compute_bounded_size, resize_plane


class Regions(NamedTuple):
    """The results of `compute_region` for a batch."""

    boxes: Tensor  # (n, 2, 2)
    masks: Tensor  # (n, side, side, 1)


def convert_embedder(context: ExportContext, embedder: CachedTransformer, X: Data) -> Tensor:
    """Crop and resize the images, attach any masks, and run the embedder's network."""
    images = context.read_images(embedder, X)
    job = embedder._make_job()
    assert isinstance(job, NetworkJob)
    masks = None
    if job.dependency is not None:
        regions = _find_regions(context, embedder, job.dependency, images)
        masks = ImageBatch(regions.masks, channel_count=1)
        if job.crop is not None:
            crop_to_window = batches.CropToWindow(regions.boxes)
            shrink = batches.Shrink(max(MAX_CROP_SOURCE_SIDE, *job.image_size))
            images = images.with_operations(shrink, crop_to_window)
            masks = masks.with_operations(crop_to_window)
    return _run_network(context, job, images, masks)


def convert_cropper(context: ExportContext, cropper: LesionCropper, X: Data) -> ImageBatch:
    """Attach the cropping or masking operation to the images."""
    cropper._check_parameters()
    images = context.read_images(cropper, X)
    region_job = mask_jobs.make_region_job(cropper.segmenter_, cache=False)
    regions = _find_regions(context, cropper, region_job, images)
    if cropper.mode == "crop":
        return images.with_operations(batches.CropToBox(regions.boxes, float(cropper.margin)))
    return images.with_operations(batches.MaskBackground(regions.masks))


def convert_preprocessor(
    context: ExportContext, preprocessor: ImagePreprocessor, X: Data
) -> ImageBatch:
    """Attach the preprocessing operations to the images."""
    images = context.read_images(preprocessor, X)
    for operation in preprocessor._make_operations():
        if isinstance(operation, filters.Shrink):
            images = images.with_operations(batches.Shrink(operation.max_side))
        elif isinstance(operation, filters.ShadesOfGray):
            images = images.with_operations(batches.ShadesOfGray())
        else:
            context.reject(
                preprocessor,
                "only max_side and color_constancy have an ONNX graph. Fit the model again with "
                "remove_hair=False, enhance_contrast=False and color_space='rgb'.",
            )
    return images


def segment_images(
    context: ExportContext, segmenter: HybridSegmenter, X: Data
) -> tuple[Tensor, Tensor]:
    """Return the results of `predict_proba` and `predict`, each of shape (n, H, W)."""
    images = context.read_images(segmenter, X)
    job = _check_mask_job(context, segmenter, mask_jobs.make_region_job(segmenter, cache=False))
    logits = _run_network(context, job, images)
    segment_image = partial(_segment_image, job.binarization, images, logits)
    probabilities, masks = context.graph.map_indices(segment_image, logits.get_length())
    return probabilities, masks


def _segment_image(
    config: BinarizationConfig, images: ImageBatch, logits: Tensor, index: Tensor
) -> list[Tensor]:
    size = images.get_size(index)
    probabilities = resize_plane(logits.take(index), size).apply("Sigmoid")
    return [probabilities, binarize_logits(logits.take(index), config, size)]


def _check_mask_job(context: ExportContext, estimator: BaseEstimator, job: Job) -> MaskJob:
    if not isinstance(job, MaskJob):
        context.reject(
            estimator,
            "only an unmodified HybridSegmenter has an ONNX graph, but its masks come from "
            f"{type(getattr(job, 'segmenter', None)).__name__}.predict.",
        )
    return job


def _find_regions(
    context: ExportContext, estimator: BaseEstimator, region_job: Job, images: ImageBatch
) -> Regions:
    """Return the images' regions, which all estimators with the same segmenter share."""
    job = _check_mask_job(context, estimator, region_job)
    compute_regions = partial(_compute_regions, context, job, images)
    return context.graph.memoize((job.key, images), compute_regions)


def _compute_regions(context: ExportContext, job: MaskJob, images: ImageBatch) -> Regions:
    logits = _run_network(context, job, images)
    compute_one_region = partial(_compute_one_region, job.binarization, images, logits)
    boxes, masks = context.graph.map_indices(compute_one_region, logits.get_length())
    side = mask_jobs._PACKED_MASK_SIDE
    return Regions(boxes.reshape([-1, 2, 2]), masks.reshape([-1, side, side, 1]))


def _compute_one_region(
    config: BinarizationConfig, images: ImageBatch, logits: Tensor, index: Tensor
) -> tuple[Tensor, Tensor]:
    mask_size = compute_bounded_size(images.get_size(index), segmentation_jobs._MAX_MASK_SIDE)
    mask = binarize_logits(logits.take(index), config, mask_size)
    return compute_region(mask, config.connected)


def _run_network(
    context: ExportContext, job: NetworkJob, images: ImageBatch, masks: ImageBatch | None = None
) -> Tensor:
    """Return the network's output. `masks` become a fourth channel if the network has one."""
    pixels = images.resize(job.image_size)
    if context.is_dry_run:
        return pixels.astype(np.float32)
    network = job.make_onnx_model()
    channel_count = get_shape(network.graph.input[0])[-1]
    if masks is not None and channel_count > images.channel_count:
        pixels = concatenate([pixels, masks.resize(job.image_size)], axis=3)
    # A mask is a threshold of the logits, so a small error in them can move the crop window.
    add_initializer = partial(add_weights, context.graph, is_lossless=isinstance(job, MaskJob))
    return context.graph.add_network(network, pixels, add_initializer)
