"""The configurations that scored best in internal and external validation."""

from collections.abc import Sequence
from operator import itemgetter
from typing import TYPE_CHECKING

from pandas.api.types import is_scalar
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import FunctionTransformer

from .._asurf.extractor import HessianASURFExtractor
from .._fusion.classifier import FusedClassifier
from .._fusion.concat import FeatureConcat
from .._images.model_inputs import DEFAULT_IMAGE_COLUMN
from .._preprocessing.tabular import TabularEncoder, remove_block_separators
from .._screening.detector import FamiliarityCheck
from .._tuning.classifier import FineTunedClassifier
from .._utils.lazy import LazyModule
from .._utils.sources import SourceName
from .._utils.typing import RandomStateLike
from .._utils.validation import check_choice, check_flag
from .blocks import make_augmenter, make_image_blocks

if TYPE_CHECKING:
    from .. import pipeline
else:
    pipeline = LazyModule("..pipeline", __package__)  # deferred: it imports imbalanced-learn

PRESETS = ("fast", "accurate", "best")
_TABULAR_BLOCK_NAME = "patient"


def make_classifier(
    preset: str = "fast",
    *,
    image_columns: str | Sequence[str] | None = None,
    tabular_columns: str | Sequence[str] | None = None,
    target_source: SourceName | None = None,
    exportable: bool = False,
    device: str = "auto",
    random_state: RandomStateLike = 0,
) -> pipeline.Pipeline | pipeline.VotingClassifier:
    """Make an unfitted image classifier, a scikit-learn estimator that can be tuned or modified.

    Parameters
    ----------
    preset : {"fast", "accurate", "best"}, default="fast"
        "fast" fits a kernel head on the features of a frozen CNN, a frozen ViT and ASURF, each
        cropped to the lesion, and augments the training set with simulated domain shifts.
        "accurate" adds a frozen DINOv2. "best" is an ensemble of that pipeline and a
        `FineTunedClassifier`.
    image_columns : str or list of str, optional
        The image columns of `X`, which is then a pandas or polars frame; other columns are
        ignored. Each gets its own blocks. Images may be missing in every column but the first,
        on which "best" tunes its networks. With `tabular_columns`, the default is "image".
    tabular_columns : str or list of str, optional
        Numeric, boolean or categorical columns of `X`, for a `TabularEncoder` named "patient".
    target_source : str or int, optional
        The source on which the model will be used, whose samples get more weight. `fit` then
        requires `sources`.
    exportable : bool, default=False
        Whether to omit ASURF, which has no ONNX graph, so that `export_onnx` accepts the model.
    device : str, default="auto"
        "cpu", "cuda", "cuda:N" or "mps"; "auto" selects a GPU if one is available.
    random_state : int, RandomState or None, default=0
        Seeds every nested estimator.

    Returns
    -------
    skfuse.pipeline.Pipeline or skfuse.pipeline.VotingClassifier
        A pipeline with the steps "views", "features", "familiarity" and "clf"; for "best", a
        soft vote of such a pipeline, "frozen", and of "tuned". Its `fit` takes `groups`,
        `sources` and `sample_weight`. For a frame, "features" is a `ColumnTransformer` with a
        `FeatureConcat` for each image column, as in ``features__clinical__asurf``.

    Examples
    --------
    >>> make_classifier("fast").set_params(features__asurf="drop")[-1]
    FusedClassifier()
    """
    check_choice("preset", preset, PRESETS)
    image_names, tabular_names = _check_column_names(image_columns, tabular_columns)
    blocks = make_image_blocks(preset, device, random_state)
    if check_flag("exportable", exportable):
        blocks = [item for item in blocks if not isinstance(item[1], HessianASURFExtractor)]
    augmenter = make_augmenter(random_state)
    features = FeatureConcat(blocks)
    if image_names:
        augmenter.set_params(column=image_names)
        features = _make_frame_features(features, image_names, tabular_names)
    head = FusedClassifier(target_source=target_source, device=device, random_state=random_state)
    frozen_pipeline = pipeline.Pipeline(
        [
            ("views", augmenter),
            ("features", features),
            ("familiarity", FamiliarityCheck()),
            ("clf", head),
        ]
    )
    if preset != "best":
        return frozen_pipeline
    tuned_member: BaseEstimator = FineTunedClassifier(
        target_source=target_source, device=device, random_state=random_state
    )
    if image_names:
        column_selector = FunctionTransformer(itemgetter(image_names[0]))
        tuned_member = pipeline.Pipeline([("image", column_selector), ("clf", tuned_member)])
    ensemble_members = [("frozen", frozen_pipeline), ("tuned", tuned_member)]
    return pipeline.VotingClassifier(ensemble_members, voting="soft")


def _check_column_names(
    image_columns: str | Sequence[str] | None, tabular_columns: str | Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """Return both parameters as lists, which are empty for a classifier of plain images."""
    image_names = _list_names("image_columns", image_columns)
    tabular_names = _list_names("tabular_columns", tabular_columns)
    if image_columns is not None and not image_names:
        raise ValueError(f"image_columns must name at least one column; got {image_columns!r}.")
    if tabular_names and not image_names:
        image_names = [DEFAULT_IMAGE_COLUMN]
    all_names = [*image_names, *tabular_names]
    if len(set(all_names)) < len(all_names):
        raise ValueError(
            f"image_columns and tabular_columns must name each column once; got {all_names}."
        )
    return image_names, tabular_names


def _list_names(parameter_name: str, columns: str | Sequence[str] | None) -> list[str]:
    if columns is None:
        return []
    names = [columns] if is_scalar(columns) else list(columns)
    if not all(isinstance(name, str) for name in names):
        raise ValueError(f"{parameter_name} must be a list of strings; got {columns!r:.200}.")
    return list(map(str, names))


def _make_frame_features(
    image_features: FeatureConcat, image_names: list[str], tabular_names: list[str]
) -> ColumnTransformer:
    """Make a transformer that applies a clone of `image_features` to each image column."""
    transformers: list[tuple[str, BaseEstimator, str | list[str]]] = []
    # A transformer's name must differ from the parameters of `ColumnTransformer`.
    used_names = {"", _TABULAR_BLOCK_NAME, *ColumnTransformer([]).get_params()}
    for index, column_name in enumerate(image_names):
        block_name = remove_block_separators(column_name)
        if block_name in used_names:
            block_name = f"image{index}"
        used_names.add(block_name)
        column_features = clone(image_features).set_params(allow_missing=index > 0)
        transformers.append((block_name, column_features, column_name))
    if tabular_names:
        transformers.append((_TABULAR_BLOCK_NAME, TabularEncoder(), tabular_names))
    return ColumnTransformer(transformers).set_output(transform="pandas")
