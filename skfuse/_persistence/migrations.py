"""Upgrades of the stored state of skfuse's objects, from each earlier version to the next.

When an attribute is added, renamed or changed, increment `STATE_VERSION` and add the migration
to `_MIGRATIONS`. A migration modifies `state` in place. `instance` is the uninitialized object
that will receive the state, and may have been saved unfitted.
"""

from collections.abc import Callable, Sequence

import numpy as np
from sklearn.base import BaseEstimator

from .._asurf.extractor import HessianASURFExtractor
from .._duplicates.fingerprints import FINGERPRINT_DTYPE, merge_fingerprints
from .._embedding.base import BaseEmbedder
from .._fusion.classifier import FusedClassifier
from .._fusion.concat import FeatureConcat
from .._measuring.measurer import LesionMeasurer
from .._preprocessing.augmenter import ImageAugmenter
from .._screening.detector import FamiliarityCheck
from .._segmentation.segmenter import HybridSegmenter
from .._tuning.classifier import FineTunedClassifier
from .types import State

type Migration = Callable[[object, State], None]

STATE_VERSION = 5

_V1_HEAD_FIELDS = ("widths", "fusion", "hidden")
_V1_EMBEDDING_FIELDS = ("backbone", "image_size", "layers", "pooling", "flips", "context")
_V1_ARCHITECTURE_FIELDS = ("cnn", "vit", "vit_depth", "fusion", "decoder_width", "image_size")
_V2_FINE_TUNING_PARAMETERS = (
    "n_epochs",
    "n_tuned_layers",
    "learning_rate",
    "context_layers",
    "random_state",
)


class NewerFileError(ValueError):
    """The file's format or state version is newer than this release supports."""


def migrate_state(instance: object, state: State, version: int) -> None:
    """Upgrade `state` in place from `version` to `STATE_VERSION`."""
    if version > STATE_VERSION:
        raise NewerFileError
    for source_version in range(version, STATE_VERSION):
        _MIGRATIONS[source_version](instance, state)


def _migrate_from_version_1(instance: object, state: State) -> None:
    """Convert tuples to dicts, and give new parameters values that preserve the predictions."""
    if isinstance(instance, FusedClassifier) and "_design" in state:
        state["_design"] = _make_record(_V1_HEAD_FIELDS, state["_design"])
    elif isinstance(instance, FeatureConcat) and "_names" in state:
        state["_names"] = {block: np.array(names, str) for block, names in state["_names"].items()}
    elif isinstance(instance, BaseEmbedder) and "_embedding" in state:
        embedding_config = _make_record(_V1_EMBEDDING_FIELDS, state["_embedding"])
        embedding_config["backbone"] = _make_backbone_record(embedding_config["backbone"])
        state["_embedding"] = embedding_config
        state["_file_digest"] = state["weights_digest_"]
        if state["precision"] == "auto" and not state["n_epochs"]:
            state["precision"] = "float32"  # what "auto" meant for a frozen network on a CPU
    elif isinstance(instance, HybridSegmenter):
        state.update(threshold=0.5, connected=False, start_from="backbones")
        if "_shape" in state:
            architecture = _make_record(_V1_ARCHITECTURE_FIELDS, state.pop("_shape"))
            for branch_name in ("cnn", "vit"):
                architecture[branch_name] = _make_backbone_record(architecture[branch_name])
            state["_architecture"] = architecture | {"sharpen": False}


def _migrate_from_version_2(instance: object, state: State) -> None:
    """Remove the embedders' fine-tuning parameters, and add `strength` and `recapture`."""
    if isinstance(instance, FusedClassifier):
        state.pop("weigh_blocks", None)
        state["strength"] = "auto"
        if "_design" in state:  # the non-linear layers are stored in `heads_`
            state.update(_kernel_heads=[], _network_heads=[])
            state["_design"] = state["_design"] | {"strength": 0}
    elif isinstance(instance, BaseEmbedder):
        state["_is_tuned"] = bool(state.pop("history_", None))
        if state["image_size"] == "auto" and "_embedding" in state:
            state["image_size"] = tuple(state["_embedding"]["image_size"])
        for parameter_name in _V2_FINE_TUNING_PARAMETERS:
            state.pop(parameter_name, None)
    elif isinstance(instance, ImageAugmenter):
        state["recapture"] = 0


def _migrate_from_version_3(instance: object, state: State) -> None:
    """Convert the attributes that stored training samples."""
    _convert_digests_to_fingerprints(state)
    if isinstance(instance, FusedClassifier) and "_kernel_heads" in state:
        # Exact kernels keep their training samples, without which they cannot predict.
        state["_exact_kernel_heads"] = state.pop("_kernel_heads")
        state["_quadratic_heads"] = []
    elif isinstance(instance, FamiliarityCheck) and "_reference" in state:
        # The points remain training samples, since centroids would give other distances.
        state["_reference"] = state["_reference"] | {"n_neighbors": 3, "subspace_weight": 1.0}
    elif isinstance(instance, LesionMeasurer) and "segmenter_" in state:
        state["_definition_version"] = 1
    elif _is_calibrator(instance):
        _summarize_calibration_state(instance, state)


def _migrate_from_version_4(instance: object, state: State) -> None:
    """Add the parameters for crops, sources and frames, with values that disable them."""
    if isinstance(instance, BaseEmbedder):
        state["crop"] = False
    elif isinstance(instance, HessianASURFExtractor):
        state.update(crop=False, segmenter=None, device="auto")
        if "vocabulary_" in state:
            state["_segmenter"] = None
    elif isinstance(instance, FusedClassifier | FineTunedClassifier):
        state.update(target_source=None, target_weight="auto")
    elif isinstance(instance, FeatureConcat):
        state["allow_missing"] = False
    elif isinstance(instance, ImageAugmenter):
        state["dropout"] = 0.25  # no effect, since `column` was at most one name
    elif isinstance(instance, FamiliarityCheck) and "_reference" in state:
        state["_other_inputs"] = []
    elif _is_calibrator(instance):
        state.update(target_source=None, class_thresholds=None)
        if "estimator_" in state:
            state["class_thresholds_"] = None


def _is_calibrator(instance: object) -> bool:
    """Return whether this is a `CalibratedClassifier`, whose layer cannot be imported from here."""
    return hasattr(type(instance), "_summarize_predictions")


def _convert_digests_to_fingerprints(state: State) -> None:
    """Convert `_seen`, the file digests, to fingerprints whose other fields are absent."""
    file_digests = state.pop("_seen", None)
    if file_digests is None:
        return
    fingerprints = np.zeros(len(file_digests), FINGERPRINT_DTYPE)
    fingerprints["file_digest"] = file_digests
    state["_training_fingerprints"] = merge_fingerprints(fingerprints)


def _summarize_calibration_state(calibrator: BaseEstimator, state: State) -> None:
    """Replace the out-of-fold predictions by their summary, and add the prediction sets' state."""
    state.setdefault("coverage", None)
    if "estimator_" not in state:
        return
    state.setdefault("set_thresholds_", None)
    out_of_fold = state.pop("_out_of_fold", None)
    if out_of_fold is not None:
        positive_indices = np.atleast_1d(state["_positive"])
        state["_summary"] = calibrator._summarize_predictions(
            **out_of_fold, classes=state["classes_"], positive_indices=positive_indices
        )


def _make_record(field_names: Sequence[str], values: Sequence[object]) -> State:
    return dict(zip(field_names, values, strict=True))


def _make_backbone_record(model_name: str) -> State:
    return {"name": model_name, "options": {}, "config": {}}


_MIGRATIONS: dict[int, Migration] = {
    1: _migrate_from_version_1,
    2: _migrate_from_version_2,
    3: _migrate_from_version_3,
    4: _migrate_from_version_4,
}
