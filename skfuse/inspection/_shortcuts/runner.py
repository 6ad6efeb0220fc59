"""Apply the probes to a data set, and collect a model's predictions."""

import copy
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator

from ..._extraction.scheduler import ExtractionScheduler
from ..._images.model_inputs import list_image_inputs, replace_images
from ..._images.references import ImageRef, Operation
from ..._segmentation.mask_jobs import make_region_job
from ...evaluation._cross_validation.classification import predict_classes
from ...evaluation._cross_validation.dataset import GroupedDataset
from ...evaluation._cross_validation.leakage import get_cache_option
from ...evaluation._statistics.predictions import Predictions
from .probes import PROBES, ArtifactProbe, LesionOcclusion, ProbeKey

# Returns the operation for an image, given its record from `make_region_job`.
type OperationFactory = Callable[[ImageRef, np.void], Operation]


class ProbeRunner:
    """Predicts `dataset` with an operation appended to each image of every image input."""

    def __init__(
        self, model: BaseEstimator, dataset: GroupedDataset, segmenter: BaseEstimator, seed: int
    ) -> None:
        self._model = model
        self._dataset = dataset
        self._seed = seed
        self._image_inputs = [
            image_input for image_input in list_image_inputs(model, dataset.X) if image_input.refs
        ]
        region_job = make_region_job(segmenter, get_cache_option(model))
        self._regions_by_input = []
        for image_input in self._image_inputs:
            scheduler = ExtractionScheduler(image_input.refs, "Segmenting", verbose=True)
            [regions] = scheduler.compute_matrices([region_job])
            self._regions_by_input.append(regions[:, 0])

    def predict_with_artifacts(self) -> dict[ProbeKey, Predictions]:
        """Return the predictions under each of `PROBES`."""
        return {key: self._predict(partial(self._make_probe, key)) for key in PROBES}

    def predict_without_lesion(self) -> Predictions:
        """Return the predictions with each lesion masked out."""
        return self._predict(lambda _, region: LesionOcclusion(region["mask"]))

    def _make_probe(self, key: ProbeKey, ref: ImageRef, region: np.void) -> ArtifactProbe:
        # The seed depends on the image and not on its index, so any sample reuses the cache.
        return ArtifactProbe(key, region["box"], (self._seed, int(ref.digest[:15], 16)))

    def _predict(self, make_operation: OperationFactory) -> Predictions:
        dataset = copy.copy(self._dataset)
        for image_input, regions in zip(self._image_inputs, self._regions_by_input, strict=True):
            refs = [
                ref.with_operations(make_operation(ref, region))
                for ref, region in zip(image_input.refs, regions, strict=True)
            ]
            dataset.X = replace_images(dataset.X, image_input, refs)
        return predict_classes(self._model, dataset)
