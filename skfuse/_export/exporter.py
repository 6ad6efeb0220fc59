"""The public export function."""

from importlib.metadata import version
from typing import TYPE_CHECKING

import onnx
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from .._segmentation.segmenter import HybridSegmenter
from .._utils.files import write_atomically
from .._utils.lazy import LazyModule
from .._utils.traversal import unwrap_search
from .._utils.typing import FilePath
from .context import ExportContext
from .outputs import add_classifier_outputs, add_segmenter_outputs, encode_metadata

if TYPE_CHECKING:
    from .converters import registry
else:
    registry = LazyModule(".converters.registry", __package__)  # it imports imbalanced-learn


def export_onnx(model: BaseEstimator, path: FilePath) -> None:
    """Write a fitted classifier or segmenter as one ONNX file, which runs without skfuse.

    The input "images" is a uint8 RGB array of shape (n, height, width, 3), of any height and
    width: the graph resizes, segments and crops. A model that was fitted on a frame has one input
    for each column that it reads. The file's metadata describes the inputs and lists the classes.

    A classifier's outputs are "probabilities", of shape (n, n_classes), and "predicted", the class
    index of `predict`. With a `FamiliarityCheck`, "distance" and "familiarity" (0, 1, or 2 for
    out-of-distribution) are as in `screen`. With a `coverage`, "plausible" is `predict_set`.
    A segmenter's outputs are "probabilities" and "masks", both of shape (n, height, width).

    Parameters
    ----------
    model : classifier or HybridSegmenter
        A fitted model, which may be a pipeline, a vote, a calibrator or a search.
    path : path
        The output file. It is replaced only if the export succeeds.

    Raises
    ------
    ValueError
        If a step has no ONNX graph, such as `HessianASURFExtractor`. To fit a preset without it,
        use ``make_classifier(..., exportable=True)``.

    See Also
    --------
    save : Write any model to a file that `load` reads.

    Examples
    --------
    >>> model = make_classifier("fast", exportable=True).fit(images, labels)  # doctest: +SKIP
    >>> export_onnx(model, "model.onnx")  # doctest: +SKIP
    """
    check_exportable(model)
    with write_atomically(path) as file:
        file.write(build_onnx_model(model).SerializeToString())


def check_exportable(model: BaseEstimator) -> None:
    """Raise an error if `model` cannot be exported, without building any network."""
    is_segmenter = type(unwrap_search(model)) is HybridSegmenter
    is_estimator = isinstance(model, BaseEstimator)
    if not (is_segmenter or (is_estimator and is_classifier(model))):
        raise TypeError(f"model must be a fitted classifier or HybridSegmenter; got {model!r:.80}.")
    check_is_fitted(model)
    _convert_model(model, is_dry_run=True)


def build_onnx_model(model: BaseEstimator) -> onnx.ModelProto:
    """Return the graph and the metadata of a model that `check_exportable` accepts."""
    context, metadata = _convert_model(model, is_dry_run=False)
    onnx_model = context.graph.make_model()
    onnx_model.producer_name = "skfuse"
    onnx_model.producer_version = version("skfuse")
    onnx.helper.set_model_props(onnx_model, metadata)
    return onnx_model


def _convert_model(model: BaseEstimator, is_dry_run: bool) -> tuple[ExportContext, dict[str, str]]:
    context = ExportContext(registry.CONVERTERS, is_dry_run)
    estimator = unwrap_search(model)
    if isinstance(estimator, HybridSegmenter):
        output_metadata = add_segmenter_outputs(context, estimator)
    else:
        output_metadata = add_classifier_outputs(context, estimator)
    return context, encode_metadata(context, output_metadata)
