"""A voting classifier whose members receive per-sample metadata."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import ensemble
from sklearn.preprocessing import LabelEncoder
from sklearn.utils.metadata_routing import MetadataRouter

from .._labels.label_sets import encode_label_sets
from .._labels.scoring import LabelSetScoreMixin
from .._utils.typing import Samples
from ._metadata import FIT_REQUESTS, make_metadata
from ._routing import fit_with_metadata
from ._validation import check_metadata_delivery


class _LabelSetVote(ensemble.VotingClassifier):
    """Fits the members on the labels themselves, since integer codes would hide coarse labels."""

    def fit(self, X: Samples, y: Samples, **params: object) -> Self:
        """Fit the members, and check that they have the same classes."""
        self._validate_params()
        super(ensemble.VotingClassifier, self).fit(X, y, **params)
        member_classes = {
            name: member.classes_.tolist()
            for name, member in self.named_estimators_.items()
            if member != "drop"
        }
        if len(set(map(tuple, member_classes.values()))) > 1:
            raise ValueError(
                f"y has coarse labels, and the members' classes differ: {member_classes}. Only "
                "skfuse's classifiers train a coarse label as the set of its subclasses."
            )
        self.le_ = LabelEncoder().fit(self.estimators_[0].classes_)
        self.classes_ = self.le_.classes_
        return self


class VotingClassifier(LabelSetScoreMixin, ensemble.VotingClassifier):
    """A voting ensemble whose `fit` takes groups, weights, masks and sources.

    Each member receives the metadata that it uses, with metadata routing enabled or not.

    Parameters
    ----------
    estimators : list of (str, estimator)
        The members.
    voting, weights, n_jobs, flatten_transform, verbose
        As in `sklearn.ensemble.VotingClassifier`.

    See Also
    --------
    Pipeline : A pipeline whose `fit` takes the same metadata.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skfuse import FusedClassifier
    >>> model = VotingClassifier([("a", FusedClassifier()), ("b", GaussianNB())], voting="soft")
    >>> X = [[0.0], [0.1], [0.2], [0.9], [1.0]]
    >>> model.fit(X, list("aaabb"), groups=[1, 1, 2, 3, 4]).predict([[0.8]])
    array(['b'], dtype='<U1')
    """

    __metadata_request__fit: ClassVar = FIT_REQUESTS

    def fit(
        self,
        X: Samples,
        y: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        masks: Samples | None = None,
        sources: ArrayLike | None = None,
        **params: object,
    ) -> Self:
        """Fit a clone of each member.

        Parameters
        ----------
        X : sequence of n_samples images, or any input that the members accept
            The training data.
        y : array-like of shape (n_samples,)
            Class labels. If any is coarse, the members receive the labels, not integer codes.
        groups, sample_weight, masks, sources
            As for `Pipeline.fit`.
        **params : dict
            With metadata routing enabled, passed to the members that request them.

        Returns
        -------
        self
            The fitted classifier.
        """
        metadata = make_metadata(X, groups, sample_weight, masks, sources)
        check_metadata_delivery(self, metadata)
        delegate_class = _LabelSetVote if _has_coarse_labels(y) else ensemble.VotingClassifier
        delegate = delegate_class(
            self.estimators,
            voting=self.voting,
            weights=self.weights,
            n_jobs=self.n_jobs,
            flatten_transform=self.flatten_transform,
            verbose=self.verbose,
        )
        fit_with_metadata(delegate, "fit", X, y, metadata, params)
        self.__dict__.update(vars(delegate), estimators=self.estimators)
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the members' requests, and the vote's own for its metadata.

        Returns
        -------
        MetadataRouter
            The routing information.
        """
        return super().get_metadata_routing().add_self_request(self)

    def _predict(self, X: Samples) -> np.ndarray:
        """Return the members' predictions as class indices, of shape (n_samples, n_members)."""
        predictions = super()._predict(X)
        is_encoded = predictions.dtype.kind not in "OU"
        return predictions if is_encoded else np.searchsorted(self.classes_, predictions)


def _has_coarse_labels(y: ArrayLike) -> bool:
    """Return whether any label is coarse. Only strings can be, so others are not validated here."""
    labels = np.asarray(y)
    if not any(isinstance(label, str) for label in labels.flat):
        return False
    return not np.isin(labels, encode_label_sets(y).classes).all()
