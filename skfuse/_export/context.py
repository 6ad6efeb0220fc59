"""The state of one conversion, and the values that converters pass to each other."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

import numpy as np
from sklearn.base import BaseEstimator

from .._asurf.extractor import HessianASURFExtractor
from .._measuring.measurer import LesionMeasurer
from .._onnx.description import OnnxExportError
from .._onnx.graph import BATCH_DIMENSION
from .._utils.traversal import unwrap_search
from .graph.builder import Shape, TensorGraph
from .graph.tensor import Tensor, stack
from .imaging.batches import ImageBatch

IMAGES_INPUT = "images"
FEATURES_INPUT = "features"
STORED_SAMPLES_REASON = (
    "it was fitted by an earlier version of skfuse and contains its training samples, which the "
    "ONNX file would disclose. Fit the model again."
)


class InputColumns(NamedTuple):
    """A part of the model's input. Its first reader decides which graph inputs it becomes."""

    names: tuple[str, ...] | None = None  # None is the whole of `X`


class Prediction(NamedTuple):
    """The outputs of a classifier."""

    probabilities: Tensor | None  # (n, n_classes), float32; None without `predict_proba`
    class_indices: Tensor  # (n,), int64
    prediction_sets: Tensor | None = None  # (n, n_classes), bool


class NoveltyScores(NamedTuple):
    """One detector's distances, and its two thresholds."""

    distance: Tensor  # (n,)
    doubtful: float
    unfamiliar: float


NO_COLUMNS = InputColumns(())  # the output of a transformer that ignores its input

type Data = InputColumns | ImageBatch | Tensor  # a tensor is a float32 matrix of features
type Converter = Callable[[ExportContext, Any, Data], Data | Prediction]


class ExportContext:
    """Adds estimators to a graph, and declares the graph's inputs as they are read.

    A dry run visits every estimator but builds no network, so it raises errors quickly.
    """

    def __init__(self, converters: Mapping[type, Converter], is_dry_run: bool) -> None:
        self.graph = TensorGraph()
        self.is_dry_run = is_dry_run
        self.novelty_scores: list[NoveltyScores] = []
        self.input_descriptions: dict[str, dict[str, object]] = {}  # by input name
        self._converters = converters
        self._step_names: list[str] = []

    def transform(self, estimator: BaseEstimator | str | None, X: Data, name: str = "") -> Data:
        """Add the `transform` of `estimator`, whose name in its parent is `name`."""
        if estimator is None or estimator == "passthrough":
            return X
        with self._enter_step(name):
            output = self._convert(estimator, X)
            if isinstance(output, Prediction):
                self.reject(estimator, "it is a classifier that is used as a transformer.")
        return output

    def predict(self, estimator: BaseEstimator, X: Data, name: str = "") -> Prediction:
        """Add the prediction of `estimator`, whose name in its parent is `name`."""
        with self._enter_step(name):
            output = self._convert(estimator, X)
            if not isinstance(output, Prediction):
                self.reject(estimator, "it is not a classifier.")
        return output

    def get_probabilities(self, classifier: BaseEstimator, prediction: Prediction) -> Tensor:
        """Return the probabilities in the `prediction` of `classifier`, which must have them."""
        if prediction.probabilities is None:
            self.reject(classifier, "it has no predict_proba, which its parent needs.")
        return prediction.probabilities

    def reject(self, estimator: object, reason: str) -> NoReturn:
        """Raise an error that names `estimator` and its position in the model."""
        step_path = "__".join(filter(None, self._step_names))
        location = f" in step {step_path!r}" if step_path else ""
        raise OnnxExportError(f"Cannot export {type(estimator).__name__}{location}: {reason}")

    def read_images(self, estimator: BaseEstimator, X: Data) -> ImageBatch:
        """Return `X` as images."""
        if isinstance(X, ImageBatch):
            return X
        if isinstance(X, Tensor) or (X.names is not None and len(X.names) != 1):
            self.reject(estimator, "its input must be one column of images.")
        name = IMAGES_INPUT if X.names is None else X.names[0]
        prefix = "" if X.names is None else f"{name}_"
        shape = (BATCH_DIMENSION, f"{prefix}height", f"{prefix}width", 3)
        return ImageBatch(self.add_input(name, np.uint8, shape, kind="image"))

    def read_matrix(self, estimator: BaseEstimator, X: Data) -> Tensor:
        """Return `X` as a float32 matrix."""
        if isinstance(X, Tensor):
            return X
        if isinstance(X, ImageBatch) or (
            X.names is None and not hasattr(estimator, "n_features_in_")
        ):
            self.reject(estimator, "its input must be numeric features.")
        if X == NO_COLUMNS:
            self.reject(estimator, "its input has no columns.")
        if X.names is not None:
            return stack([self.read_numbers(name) for name in X.names], axis=1)
        shape = (BATCH_DIMENSION, estimator.n_features_in_)
        column_names = list(getattr(estimator, "feature_names_in_", []))
        return self.add_input(
            FEATURES_INPUT, np.float32, shape, kind="matrix", columns=column_names
        )

    def list_column_names(self, estimator: BaseEstimator, X: Data) -> list[str]:
        """List the columns of the model's input that make up `X`."""
        if isinstance(X, InputColumns) and X.names is not None:
            return list(X.names)
        if not (isinstance(X, InputColumns) and hasattr(estimator, "feature_names_in_")):
            self.reject(estimator, "it must read named columns of the model's input directly.")
        return list(estimator.feature_names_in_)

    def read_numbers(self, column_name: str) -> Tensor:
        """Return a numeric column of the model's input, in which NaN is a missing value."""
        return self.add_input(column_name, np.float32, [BATCH_DIMENSION], kind="number")

    def read_categories(self, column_name: str, categories: list[str]) -> Tensor:
        """Return a text column of the model's input, whose known values are `categories`."""
        return self.add_input(
            column_name, object, [BATCH_DIMENSION], kind="category", categories=categories
        )

    def add_input(self, name: str, dtype: type, shape: Shape, **description: object) -> Tensor:
        """Declare an input of the graph, with the `description` that the metadata gives."""
        self.input_descriptions.setdefault(name, description)
        return self.graph.add_input(name, dtype, shape)

    @contextmanager
    def _enter_step(self, name: str) -> Iterator[None]:
        self._step_names.append(name)
        yield
        self._step_names.pop()

    def _convert(self, estimator: BaseEstimator, X: Data) -> Data | Prediction:
        estimator = unwrap_search(estimator)
        # The type must match exactly, since a subclass may compute something else.
        converter = self._converters.get(type(estimator))
        if converter is None:
            self.reject(estimator, f"it has no ONNX graph. {self._get_remedy(estimator)}")
        if vars(estimator).keys() & {"transform", "predict", "predict_proba"}:
            self.reject(estimator, "one of its methods has been replaced.")
        return converter(self, estimator, X)

    def _get_remedy(self, estimator: BaseEstimator) -> str:
        if isinstance(estimator, HessianASURFExtractor | LesionMeasurer):
            return (
                "Fit a model without it: make_classifier(..., exportable=True), --exportable on "
                "the command line, or set that block to 'drop' in your own pipeline."
            )
        supported_names = sorted({cls.__name__ for cls in self._converters})
        return (
            "Remove or replace it, and fit the model again. The supported types, without "
            f"subclasses, are {', '.join(supported_names)}."
        )
