"""Displays that attribute a prediction to image regions or to feature blocks."""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from .._fusion.classifier import FusedClassifier
from .._images.model_inputs import ImageInput, as_pandas_frame, list_image_inputs, replace_images
from .._images.references import ImageRef, as_ref
from .._images.sources import Source
from .._preprocessing.filters import Shrink
from .._utils.groups import take_rows
from .._utils.traversal import unwrap_fitted
from .._utils.typing import Label, Samples
from .._utils.validation import check_choice, get_table_columns
from ..io import read_image
from ._base import Display, show_image

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID_SIZE = 10  # Cells along each side of the occlusion map.
_MAX_SIDE_LENGTH = 1024  # Bounds the cost of the 81 occluded images.
# Green and violet, since red could be mistaken for erythema.
_POSITIVE_COLOR = "#00a63c"
_NEGATIVE_COLOR = "#4b2bd6"


@dataclass(frozen=True)
class Occlusion:
    """Fill the 2x2 grid cells that start at (`row`, `column`) with the image's median color."""

    version: ClassVar[int] = 1
    row: int
    column: int

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        height, width, _ = pixels.shape
        row_edges = np.linspace(0, height, _GRID_SIZE + 1).astype(int)
        column_edges = np.linspace(0, width, _GRID_SIZE + 1).astype(int)
        row_slice = slice(row_edges[self.row], row_edges[self.row + 2])
        column_slice = slice(column_edges[self.column], column_edges[self.column + 2])
        occluded_pixels = pixels.copy()
        occluded_pixels[row_slice, column_slice] = np.median(pixels[::4, ::4], axis=(0, 1))
        return occluded_pixels


class HeatMapDisplay(Display):
    """Occlusion sensitivity map: the decrease in a class's logit when each region is occluded.

    Green regions increase the logit and violet regions decrease it. The color bar gives the
    amount.

    Parameters
    ----------
    image : path, PIL image or ndarray
        The input of the feature blocks: after a `LesionCropper`, but before a block's own `crop`.
    heat : ndarray of shape (10, 10)
        The decrease in the logit for each grid cell.
    title : str, default=""
        The title of the axes.
    """

    def __init__(self, image: Source | ImageRef, heat: np.ndarray, title: str = "") -> None:
        self.image = read_image(image)
        self.heat = heat
        self.title = title

    @classmethod
    def from_estimator(
        cls,
        model: BaseEstimator,
        image: Source | ImageRef | pd.DataFrame,
        *,
        column: Hashable | None = None,
        block: str | None = None,
        label: Label | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Occlude 81 overlapping regions one at a time, and plot the sensitivity map.

        Parameters
        ----------
        model : estimator
            A fitted pipeline that ends in `FusedClassifier`, or a search or calibrator of one.
        image : path, PIL image, ndarray or DataFrame
            The image, or one row of the DataFrame that the pipeline takes.
        column : str, optional
            The image column of a DataFrame to occlude. The default is the model's first.
        block : str, optional
            The only block whose input is occluded, such as "cnn" or "vit". By default, the
            input of every block is.
        label : class label, optional
            The class to explain. The default is the prediction of `model`.
        ax : matplotlib Axes, optional
            The axes to draw on.

        Returns
        -------
        HeatMapDisplay
            The plotted display.
        """
        transformers, classifier = _split_pipeline(model)
        sample = _make_sample(image)
        image_input = _select_image_input(model, sample, column)
        label = _select_label(model, sample, label)
        (image_ref,) = image_input.refs
        if image_input.column is None:
            image_ref, transformers = _apply_image_transformers(image_ref, transformers)
        # Decode once, not once for each occlusion.
        image_ref = as_ref(image_ref.with_operations(Shrink(_MAX_SIDE_LENGTH)).load())
        grid_positions = product(range(_GRID_SIZE - 1), repeat=2)
        occlusions = [Occlusion(*position) for position in grid_positions]
        occluded_refs = [image_ref.with_operations(occlusion) for occlusion in occlusions]
        rows = np.arange(1 + len(occlusions))
        repeated_samples = take_rows(sample, np.zeros_like(rows))
        X = replace_images(
            repeated_samples, image_input._replace(rows=rows), [image_ref, *occluded_refs]
        )
        features = _compute_features(transformers, X)
        if block is not None:
            block_columns = _find_block_columns(classifier, block)
            other_columns = np.setdiff1d(np.arange(features.shape[1]), block_columns)
            features[:, other_columns] = features[0, other_columns]
        logit_decreases = _compute_logit_decreases(classifier, features, label)
        sensitivity_map = _compute_cell_means(occlusions, logit_decreases)
        title = f"{label}: {block or 'all blocks'}"
        if image_input.column is not None:
            title += f" ({image_input.column})"
        return cls(image_ref, sensitivity_map, title).plot(ax)

    def _draw_results(self, ax: Axes) -> None:
        from matplotlib.colors import LinearSegmentedColormap

        # A grayscale background does not alter the hues of the map.
        gray_image = self.image.mean(axis=2, keepdims=True) / 255
        show_image(ax, gray_image.repeat(3, axis=2))
        color_limit = np.abs(self.heat).max() or 1
        colormap = LinearSegmentedColormap.from_list(
            "occlusion", [_NEGATIVE_COLOR, "white", _POSITIVE_COLOR]
        )
        heat_map_image = ax.imshow(
            self.heat,
            vmin=-color_limit,
            vmax=color_limit,
            extent=ax.images[-1].get_extent(),
            cmap=colormap,
            alpha=0.55,
            interpolation="bicubic",
        )
        colorbar_axes = ax.inset_axes((1.03, 0, 0.04, 1))
        self.colorbar_ = ax.figure.colorbar(
            heat_map_image, cax=colorbar_axes, label="Decrease in the logit when occluded"
        )
        ax.set_title(self.title, parse_math=False)


class BlockShareDisplay(Display):
    """Feature attribution: each block's contribution to a class's logit, for one sample.

    A block's contribution is the decrease in the logit when its features are replaced by their
    training means. With "concat" and "late" fusion, the contributions sum to the logit minus
    the logit of the mean features.

    Parameters
    ----------
    shares : dict
        The contribution of each block, by name.
    label : class label
        The class whose logit is explained.
    """

    def __init__(self, shares: dict[str, float], label: Label) -> None:
        self.shares = shares
        self.label = label

    @classmethod
    def from_estimator(
        cls,
        model: BaseEstimator,
        image: Source | ImageRef | pd.DataFrame,
        *,
        label: Label | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Compute the blocks' contributions, and plot them as a bar chart.

        Parameters
        ----------
        model : estimator
            A fitted pipeline that ends in `FusedClassifier`, or a search or calibrator of one.
        image : path, PIL image, ndarray or DataFrame
            The image, or one row of the DataFrame that the pipeline takes.
        label : class label, optional
            The class to explain. The default is the prediction of `model`.
        ax : matplotlib Axes, optional
            The axes to draw on.

        Returns
        -------
        BlockShareDisplay
            The plotted display.
        """
        transformers, classifier = _split_pipeline(model)
        columns_by_block = classifier._find_blocks()
        feature_means = classifier._mean[np.argsort(classifier._order)]
        sample = _make_sample(image)
        label = _select_label(model, sample, label)
        sample_features = _compute_features(transformers, sample)
        features = sample_features.repeat(1 + len(columns_by_block), axis=0)
        for row_index, block_columns in enumerate(columns_by_block.values(), start=1):
            features[row_index, block_columns] = feature_means[block_columns]
        logit_decreases = _compute_logit_decreases(classifier, features, label)
        contributions = dict(zip(columns_by_block, logit_decreases.tolist(), strict=True))
        return cls(contributions, label).plot(ax)

    def _draw_results(self, ax: Axes) -> None:
        contributions = list(self.shares.values())
        bar_positions = range(len(contributions))
        bar_colors = [_POSITIVE_COLOR if value > 0 else _NEGATIVE_COLOR for value in contributions]
        ax.barh(bar_positions, contributions, color=bar_colors)
        ax.set_yticks(bar_positions, list(self.shares), parse_math=False)
        ax.axvline(0, color="black", linewidth=0.8)
        ax.invert_yaxis()
        ax.set_xlabel(f"Contribution to the logit of {self.label}", parse_math=False)


def _split_pipeline(model: BaseEstimator) -> tuple[list[BaseEstimator], FusedClassifier]:
    """Return the transformers that run at prediction time, and the final classifier."""
    pipeline = unwrap_fitted(model)
    if not (isinstance(pipeline, Pipeline) and isinstance(pipeline[-1], FusedClassifier)):
        raise TypeError(
            f"model must be a fitted pipeline that ends in FusedClassifier; got {pipeline}."
        )
    transformers = [step for _, step in pipeline.steps[:-1] if hasattr(step, "transform")]
    return transformers, pipeline[-1]


def _make_sample(image: Source | ImageRef | pd.DataFrame) -> Samples:
    """Return a model's input for one sample: the first row of a frame, or a list of one image."""
    if isinstance(image, pd.Series):  # a row, as from `frame.iloc[0]`
        return image.to_frame().T.infer_objects()
    if get_table_columns(image) is None:
        return [image]
    return as_pandas_frame(image).iloc[:1]


def _select_label(model: BaseEstimator, sample: Samples, label: Label | None) -> Label:
    """Return `label`, or else the prediction, which follows any thresholds of `model`."""
    return np.asarray(model.predict(sample)).tolist()[0] if label is None else label


def _select_image_input(
    model: BaseEstimator, sample: Samples, column: Hashable | None
) -> ImageInput:
    if not isinstance(sample, pd.DataFrame):
        as_ref(sample[0])  # raises the specific error for an invalid image
    input_by_column = {item.column: item for item in list_image_inputs(model, sample)}
    if not input_by_column:
        raise ValueError("model must read at least one image column of the frame; it reads none.")
    if column is None:
        column = next(iter(input_by_column))
    check_choice("column", column, input_by_column)
    if not input_by_column[column].refs:
        raise ValueError(f"The row has no image in the column {column!r}; select another column.")
    return input_by_column[column]


def _find_block_columns(classifier: FusedClassifier, block: str) -> list[int]:
    """Return the feature columns of `block`. "cnn" selects "clinical__cnn" and its like too."""
    columns_by_name: dict[str, list[int]] = {}
    for block_name, block_columns in classifier._find_blocks().items():
        for name in dict.fromkeys([block_name, block_name.rpartition("__")[2]]):
            columns_by_name.setdefault(name, []).extend(block_columns)
    check_choice("block", block, columns_by_name)
    return columns_by_name[block]


def _apply_image_transformers(
    image_ref: ImageRef, transformers: list[BaseEstimator]
) -> tuple[ImageRef, list[BaseEstimator]]:
    """Apply the leading image-to-image transformers; return the image and the other ones."""
    while len(transformers) > 1:
        output = np.ravel(transformers[0].transform([image_ref]))[0]
        if not isinstance(output, ImageRef):
            break
        image_ref = output
        transformers = transformers[1:]
    return image_ref, transformers


def _compute_features(transformers: list[BaseEstimator], X: Samples) -> np.ndarray:
    for transformer in transformers:
        X = transformer.transform(X)
    return np.array(X)


def _compute_logit_decreases(
    classifier: FusedClassifier, features: np.ndarray, label: Label
) -> np.ndarray:
    """Return the decrease in the centered logit of `label` from the first row to each other row."""
    feature_names = getattr(classifier, "feature_names_in_", None)
    X = features if feature_names is None else pd.DataFrame(features, columns=feature_names)
    logits = classifier._compute_logits(X)
    class_labels = classifier.classes_.tolist()
    check_choice("label", label, class_labels)
    centered_logits = logits[:, class_labels.index(label)] - logits.mean(axis=1)
    return centered_logits[0] - centered_logits[1:]


def _compute_cell_means(occlusions: list[Occlusion], values: np.ndarray) -> np.ndarray:
    """Return, for each grid cell, the mean of `values` over the occlusions that include it."""
    cell_sums = np.zeros((_GRID_SIZE, _GRID_SIZE))
    cell_counts = np.zeros((_GRID_SIZE, _GRID_SIZE))
    for occlusion, value in zip(occlusions, values, strict=True):
        row_slice = slice(occlusion.row, occlusion.row + 2)
        column_slice = slice(occlusion.column, occlusion.column + 2)
        cell_sums[row_slice, column_slice] += value
        cell_counts[row_slice, column_slice] += 1
    return cell_sums / cell_counts
