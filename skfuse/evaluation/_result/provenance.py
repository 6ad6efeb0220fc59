"""The entries of `Evaluation.facts` that record the model, its weights and the software."""

import platform
from collections.abc import Iterator
from importlib.metadata import version

from sklearn import config_context
from sklearn.base import BaseEstimator

from ..._embedding.base import BaseEmbedder
from ..._persistence.redaction import redact_parameters
from ..._segmentation import pretrained
from ..._segmentation.segmenter import HybridSegmenter
from ..._tuning.classifier import FineTunedClassifier
from ..._utils.hashing import compute_file_digest
from ..._utils.lazy import LazyModule
from ..._utils.traversal import list_nested_estimators
from ..._utils.typing import FilePath
from .._cross_validation.leakage import is_fitted, list_frozen_estimators

backbones = LazyModule("skfuse._torch.backbones")

_LIBRARY_NAMES = ("skfuse", "scikit-learn", "torch", "timm", "numpy", "pillow")


def collect_model_facts(
    model: BaseEstimator, best_params: list[dict[str, object]]
) -> dict[str, str]:
    """Describe `model` and the software versions, with directory names redacted."""
    facts = {}
    if list_frozen_estimators(model):
        facts["Frozen parts"] = (
            "Fitted in advance, not in the folds. None of them records these images as training "
            "images; other images of the same lesions cannot be ruled out."
        )
    facts["Model"] = _format_model(model, print_changed_only=True)
    facts["Model, with every default"] = _format_model(model, print_changed_only=False)
    if any(best_params):
        facts["Chosen in each fold"] = "\n".join(map(str, redact_parameters(best_params)))
    parameters = model.get_params()
    seeds = [f"{name}={parameters[name]}" for name in parameters if name.endswith("random_state")]
    facts["Seeds"] = "\n".join(seeds) or "none"
    facts["Pretrained weights"] = "\n".join(dict.fromkeys(_describe_weights(model))) or "none"
    library_versions = [f"{name} {version(name)}" for name in _LIBRARY_NAMES]
    facts["Versions"] = ", ".join([f"Python {platform.python_version()}", *library_versions])
    return facts


def _format_model(model: BaseEstimator, *, print_changed_only: bool) -> str:
    with config_context(print_changed_only=print_changed_only):
        return redact_parameters(model).__repr__(N_CHAR_MAX=100_000)


def _describe_weights(model: BaseEstimator) -> Iterator[str]:
    """Yield the name and the weights digest of each network that `model` starts from."""
    is_model_fitted = hasattr(model, "classes_")
    for estimator in reversed(list_nested_estimators(model)):
        if is_model_fitted and not is_fitted(estimator):
            continue  # An unfitted template, whose fitted clone is listed too.
        if isinstance(estimator, BaseEmbedder):
            stored_digest = vars(estimator).get("_file_digest")
            yield _describe_backbone(estimator.model_name, estimator.weights, stored_digest)
        elif isinstance(estimator, FineTunedClassifier) and not is_fitted(estimator):
            # The default backbone is not among the parameters.
            if estimator.features is None and estimator.start_from is None:
                yield from _describe_weights(estimator._resolve_features())
        elif isinstance(estimator, HybridSegmenter):
            yield from _describe_segmenter_weights(estimator)


def _describe_segmenter_weights(segmenter: HybridSegmenter) -> Iterator[str]:
    if segmenter.start_from == "pretrained":
        yield f"The bundled segmenter, SHA-256 {compute_file_digest(pretrained.BUNDLE_PATH)}"
    elif hasattr(segmenter, "weights_digest_"):
        yield f"A fitted segmenter, digest {segmenter.weights_digest_}"
    else:
        yield _describe_backbone(segmenter.cnn_name, segmenter.cnn_weights)
        yield _describe_backbone(segmenter.vit_name, segmenter.vit_weights)


def _describe_backbone(
    model_name: str, weights: FilePath | None, stored_digest: str | None = None
) -> str:
    digest = stored_digest or compute_file_digest(backbones.get_weights_file(model_name, weights))
    return f"{redact_parameters(model_name)}, SHA-256 {digest}"
