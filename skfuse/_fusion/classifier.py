"""The classifier that fuses blocks of features."""

import warnings
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_X_y
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from .._labels.scoring import LabelSetScoreMixin
from .._utils.base import SoftmaxMixin, make_fit_atomic
from .._utils.groups import encode_groups
from .._utils.lazy import LazyModule
from .._utils.sources import SourceName
from .._utils.typing import Groups, Label, RandomStateLike, Samples
from .._utils.validation import (
    as_column,
    check_choice,
    check_flag,
    check_float,
    check_int,
    check_none_missing,
    draw_seed,
)
from .disclosure import assign_disclosure_units, suppress_rare_columns
from .fusions import FUSIONS, HeadConfig
from .prediction import FittedHeads, apply_heads
from .training_labels import TrainingLabels, encode_training_labels

if TYPE_CHECKING:
    from . import backend
else:
    backend = LazyModule(".backend", __package__)

_HIDDEN_LAYER_STRENGTH = 0.5  # the default `strength` if hidden layers are the only non-linear head
_DEFAULT_BLOCK_NAME = "features"
_FLOAT_DTYPES = [np.float64, np.float32]


class FusedClassifier(LabelSetScoreMixin, SoftmaxMixin, BaseEstimator):
    """A class-weighted softmax classifier with a separate L2 penalty for each feature block.

    Columns are standardized. Each block's L2 penalty maximizes the marginal likelihood of the
    training samples, so an uninformative block is downweighted without a validation split.

    The fitted model stores no training sample. A column that varies in fewer than five lesions,
    such as a rare one-hot category, is ignored, because its coefficients would disclose their
    labels. That rule applies from ten lesions; without `groups`, two samples count as one lesion.

    Parameters
    ----------
    fusion : {"kernel", "concat", "gated", "bilinear", "attention", "late"}, default="kernel"
        "kernel" approximates a Gaussian kernel by a linear term plus a quadratic term on at most
        304 principal axes, and on fewer with few lesions. "bilinear" has only the products between
        axes of different blocks. "concat" is linear in the joined blocks. "gated" is a network
        with channel attention, and "attention" a transformer layer with a token for each block.
        "late" fits a linear head to each block and averages their logits by `block_weights_`.
        All but "kernel" and "concat" need named blocks, as from `FeatureConcat`.
    hidden_layer_sizes : int or tuple of int, default=()
        Widths of fully connected layers over all columns, which form an additional non-linear head.
    strength : "auto" or float, default="auto"
        The weight of the non-linear heads in the logits, from 0 to 1; a linear head has the
        remaining weight. "auto" is 1 with "kernel", and otherwise 0.5.
    alpha : "auto" or float, default="auto"
        L2 penalty on the mean loss for the most informative block; other blocks get larger
        penalties. The penalty of "kernel" and "bilinear" is proportional to it.
    class_weight : "balanced", dict or None, default="balanced"
        "balanced" uses the weighted class frequencies that `fit` receives, so it does not repeat
        the correction of a sampler or of `sample_weight`.
    target_source : str, int or None, default=None
        The name in `sources` of the clinic where the model will be used. Its samples are
        weighted up.
    target_weight : "auto" or float, default="auto"
        The weight of a sample of `target_source`, relative to the others. "auto" gives the target
        half of the total weight, but is at least 1 and at most 4.
    debias : bool, default=True
        Whether to correct the intercepts for the bias toward majority classes that overfitting
        causes.
    max_iter : int, default=200
        Maximum number of L-BFGS steps. Reaching it emits a `ConvergenceWarning`.
    tol : float, default=1e-4
        Stop once three consecutive steps together lower the loss by less than this.
    device : str, default="auto"
        "cpu", "cuda", "cuda:N" or "mps"; "auto" selects a GPU if one is available. Only networks
        use it to predict; the other heads predict in NumPy.
    random_state : int, RandomState or None, default=0
        Seeds the network heads.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    block_weights_ : dict
        Each block's fraction of the variance that all blocks explain. The fractions sum to 1.
    alpha_ : dict
        Each block's L2 penalty.
    heads_ : list of dict
        The arrays of the linear head, or of each block's in late fusion; none if `strength` is 1.
        "coef" and "intercept" apply to the standardized columns, ordered by block.
    n_iter_ : int
        The number of L-BFGS steps.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> FusedClassifier().fit([[0.0], [0.1], [0.9], [1.0]], list("aabb")).predict([[0.8]])
    array(['b'], dtype='<U1')
    """

    # Groups that are routed to a splitter are not aligned with the output of a sampler.
    __metadata_request__fit: ClassVar = {"groups": False, "sources": True}

    def __init__(
        self,
        *,
        fusion: str = "kernel",
        hidden_layer_sizes: int | tuple[int, ...] = (),
        strength: float | str = "auto",
        alpha: float | str = "auto",
        class_weight: str | dict[Label, float] | None = "balanced",
        target_source: SourceName | None = None,
        target_weight: float | str = "auto",
        debias: bool = True,
        max_iter: int = 200,
        tol: float = 1e-4,
        device: str = "auto",
        random_state: RandomStateLike = 0,
    ) -> None:
        self.fusion = fusion
        self.hidden_layer_sizes = hidden_layer_sizes
        self.strength = strength
        self.alpha = alpha
        self.class_weight = class_weight
        self.target_source = target_source
        self.target_weight = target_weight
        self.debias = debias
        self.max_iter = max_iter
        self.tol = tol
        self.device = device
        self.random_state = random_state

    @make_fit_atomic
    def fit(
        self,
        X: Samples,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: Groups | None = None,
        sources: ArrayLike | None = None,
    ) -> Self:
        """Estimate the block penalties and fit the heads.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Columns named ``block__feature`` form blocks; a plain matrix is one block.
        y : array-like of shape (n_samples,)
            Class labels of any type. A coarse label, such as "benign" beside "nv" and "bkl",
            trains as the set of its subclasses, and is not in `classes_`.
        sample_weight : array-like of shape (n_samples,), optional
            Frequency weights, so their scale affects the penalty. Weights whose mean is below 1
            are rescaled to a mean of 1.
        groups : array-like of shape (n_samples,), optional
            Lesion or patient ids. Samples of one group are downweighted according to their
            intraclass correlation. `skfuse.evaluation.evaluate` passes them automatically.
        sources : array-like of shape (n_samples,), optional
            The name of each sample's clinic or data set. Each source's class frequencies are
            modeled separately, so that they are not learned from its camera.

        Returns
        -------
        self
            The fitted classifier.
        """
        check_choice("fusion", self.fusion, FUSIONS)
        hidden_layer_sizes = self._check_hidden_layer_sizes()
        strength = self._resolve_strength(has_hidden_layers=bool(hidden_layer_sizes))
        solver = self._make_solver_config()
        feature_matrix, labels = self._validate_training_data(X, y)
        counts = _check_sample_weight(sample_weight, len(labels))
        training_labels = encode_training_labels(
            labels, counts, sources, self.target_source, self.target_weight
        )
        self.classes_ = training_labels.classes
        class_weights = self._compute_class_weights(training_labels)
        class_count = len(self.classes_)

        columns_by_block = self._find_blocks()
        self._order = np.concatenate(list(columns_by_block.values()))
        widths = [len(column_indices) for column_indices in columns_by_block.values()]
        config = HeadConfig(widths, self.fusion, hidden_layer_sizes, strength)
        self._design = config._asdict()

        group_codes = None if groups is None else encode_groups(groups, len(labels))
        units = assign_disclosure_units(feature_matrix, group_codes, counts > 0, class_count)
        feature_matrix = suppress_rare_columns(self._sort_columns(feature_matrix), widths, units)
        features = backend.copy_features(feature_matrix, self.device)
        self._mean, self._scale = backend.fit_scaling(features, counts)
        decomposition = backend.get_block_decomposition(
            features, widths, training_labels, counts, group_codes
        )
        heads = backend.fit_heads(
            features, training_labels, class_weights, decomposition, units, config, solver
        )
        self.heads_ = heads.linear
        self.n_iter_ = heads.step_count
        self._quadratic_heads = heads.quadratic
        self._network_heads = heads.network
        self._exact_kernel_heads = heads.exact_kernel
        self.block_weights_ = dict(zip(columns_by_block, heads.explained_fractions, strict=True))
        self.alpha_ = dict(zip(columns_by_block, heads.penalties, strict=True))
        if self.n_iter_ >= self.max_iter:
            warnings.warn(
                f"L-BFGS did not converge in max_iter={self.max_iter} steps. Increase max_iter.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    def _compute_logits(self, X: Samples) -> np.ndarray:
        check_is_fitted(self, "heads_")
        heads = FittedHeads(
            linear=self.heads_,
            quadratic=self._quadratic_heads,
            network=self._network_heads,
            exact_kernel=self._exact_kernel_heads,
            explained_fractions=list(self.block_weights_.values()),
            penalties=list(self.alpha_.values()),
            step_count=self.n_iter_,
        )
        feature_matrix = self._sort_columns(self._validate_features(X))
        features = feature_matrix - self._mean.astype(feature_matrix.dtype)
        features /= self._scale
        return apply_heads(heads, HeadConfig(**self._design), features, self.device)

    def _check_hidden_layer_sizes(self) -> tuple[int, ...]:
        layer_sizes = np.atleast_1d(self.hidden_layer_sizes).tolist()
        return tuple(check_int("hidden_layer_sizes", size) for size in layer_sizes)

    def _resolve_strength(self, has_hidden_layers: bool) -> float:
        """Return the weight of the non-linear heads, which is 0 if there are none."""
        default_strength = FUSIONS[self.fusion].default_strength
        if not default_strength:
            default_strength = _HIDDEN_LAYER_STRENGTH if has_hidden_layers else 0.0
        if self.strength == "auto":
            return default_strength
        strength = check_float("strength", self.strength, 0, 1)
        return strength if default_strength else 0.0

    def _make_solver_config(self) -> backend.SolverConfig:
        alpha = None
        if self.alpha != "auto":
            alpha = check_float("alpha", self.alpha, 0, closed=False)
        return backend.SolverConfig(
            alpha=alpha,
            debias=check_flag("debias", self.debias),
            max_iter=check_int("max_iter", self.max_iter),
            tol=check_float("tol", self.tol, 0),
            seed=draw_seed(self.random_state),
        )

    def _validate_training_data(
        self, X: Samples, y: ArrayLike | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `X` and `y` as arrays, and set `n_features_in_` and `feature_names_in_`."""
        if y is not None:
            is_column_vector = getattr(y, "shape", ())[1:] == (1,)
            label_column = as_column(y, "y")
            check_none_missing(label_column)
            # A column vector keeps its shape, so that scikit-learn emits its usual warning.
            y = label_column[:, None] if is_column_vector else label_column
        feature_matrix, labels = check_X_y(
            _unwrap_float_frame(X), y, dtype=_FLOAT_DTYPES, estimator=self
        )
        validate_data(self, X, labels, skip_check_array=True)
        check_classification_targets(labels)
        return feature_matrix, labels

    def _validate_features(self, X: Samples) -> np.ndarray:
        """Return `X` as an array, after checking its columns against those seen in `fit`."""
        # The `columns` of an Arrow table are its data, not its names.
        column_names = getattr(X, "column_names", getattr(X, "columns", None))
        if column_names is None or list(np.asarray(column_names)) != self._get_column_names():
            return validate_data(self, X, reset=False, dtype=_FLOAT_DTYPES)
        return check_array(
            _unwrap_float_frame(X), dtype=_FLOAT_DTYPES, estimator=self, input_name="X"
        )

    def _compute_class_weights(self, labels: TrainingLabels) -> np.ndarray:
        """Return the weight of each class, to which coarse labels add their expected counts."""
        class_weights = compute_class_weight(
            self.class_weight,
            classes=labels.classes,
            y=labels.classes,
            sample_weight=labels.class_sizes,
        )
        if not (class_weights.min() >= 0 and class_weights.sum() > 0):
            raise ValueError(f"class_weight must be positive; got {self.class_weight!r}.")
        return class_weights

    def _get_column_names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [""] * self.n_features_in_))

    def _find_blocks(self) -> dict[str, list[int]]:
        """Return the column indices by block name, the prefix before a column name's last "__"."""
        columns_by_block: dict[str, list[int]] = {}
        for column_index, column_name in enumerate(self._get_column_names()):
            block_name = column_name.rpartition("__")[0]
            columns_by_block.setdefault(block_name, []).append(column_index)
        if FUSIONS[self.fusion].needs_blocks and list(columns_by_block) == [""]:
            raise ValueError(
                f"fusion={self.fusion!r} needs blocks, but X has no column names of the form "
                "'block__feature'. Put FeatureConcat before this step, and call "
                "set_output(transform='pandas') on any step between them."
            )
        return {
            block_name or _DEFAULT_BLOCK_NAME: column_indices
            for block_name, column_indices in columns_by_block.items()
        }

    def _sort_columns(self, X: np.ndarray) -> np.ndarray:
        """Make each block's columns adjacent, without a copy if they already are."""
        is_sorted = (np.diff(self._order) > 0).all()
        return X if is_sorted else X[:, self._order]


def _check_sample_weight(sample_weight: ArrayLike | None, sample_count: int) -> np.ndarray:
    """Return frequency weights whose nonzero values have a mean of at least 1."""
    if sample_weight is None:
        return np.ones(sample_count)
    counts = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if counts.shape != (sample_count,):
        raise ValueError(f"sample_weight must have shape {(sample_count,)}; got {counts.shape}.")
    if counts.min() < 0:
        raise ValueError(f"sample_weight must not be negative; got a minimum of {counts.min()}.")
    if not counts.any():
        raise ValueError("sample_weight must not be all zero.")
    # Without rescaling, weights that sum to 1 would count as a single sample.
    return counts / min(1, counts[counts > 0].mean())


def _unwrap_float_frame(X: Samples) -> Samples:
    """Return a frame of floats as an array, since validating each column separately is slow."""
    values = np.asarray(X) if hasattr(X, "columns") else X
    return values if getattr(values, "dtype", None) in _FLOAT_DTYPES else X
