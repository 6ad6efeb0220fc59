"""A pipeline that carries per-sample metadata past samplers."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar, Self

import pandas as pd
from imblearn.pipeline import Pipeline as SamplingPipeline
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.utils._user_interface import _print_elapsed_time
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import _num_samples, check_memory

from .._utils.typing import Samples
from ._delivery import is_sampler, needs_metadata
from ._metadata import FIT_REQUESTS, FitParams, make_metadata, resample_params, unpack_metadata
from ._routing import fit_with_metadata
from ._validation import FitContext, check_metadata_delivery, check_nested_estimator

type StepParams = dict[str, FitParams]  # by method name

_FIT_METHODS = ("fit", "fit_transform", "fit_predict", "fit_resample")


class Pipeline(SamplingPipeline):
    """A pipeline of transformers and samplers whose `fit` takes per-sample metadata.

    Each step, at any depth, receives the metadata that it uses, with metadata routing enabled or
    not. After a sampler, all per-sample fit parameters are indexed by its `sample_indices_`.

    Parameters
    ----------
    steps : list of (str, estimator)
        Transformers and samplers, followed by any estimator.
    transform_input, memory, verbose
        As in `imblearn.pipeline.Pipeline`.

    See Also
    --------
    VotingClassifier : A vote whose `fit` takes the same metadata.

    Examples
    --------
    >>> from imblearn.over_sampling import RandomOverSampler
    >>> from skfuse import FusedClassifier
    >>> model = Pipeline([("sampler", RandomOverSampler()), ("clf", FusedClassifier())])
    >>> X = [[0.0], [0.1], [0.2], [0.9], [1.0]]
    >>> model.fit(X, list("aaabb"), groups=[1, 1, 2, 3, 4]).predict([[0.8]])
    array(['b'], dtype='<U1')
    """

    steps: list[tuple[str, BaseEstimator]]

    __metadata_request__fit: ClassVar = FIT_REQUESTS
    __metadata_request__score: ClassVar = {"sample_weight": UNUSED}  # the last step requests it

    def fit(
        self,
        X: Samples,
        y: Samples | None = None,
        *,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        masks: Samples | None = None,
        sources: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit each step on the output of the previous one.

        Parameters
        ----------
        X : sequence of n_samples images, or whatever the first step takes
            The training data.
        y : array-like of shape (n_samples,), optional
            The targets.
        groups : array-like of shape (n_samples,) or "independent", optional
            Lesion or patient ids. A step whose `fit` has this parameter receives them as integer
            codes, and a step that cross-validates or stops early keeps each group on one side.
        sample_weight : array-like of shape (n_samples,), optional
            Passed to each step whose `fit` has this parameter, unless its `set_fit_request`
            declined it.
        masks : sequence of n_samples masks, optional
            To train any segmenter that is not frozen.
        sources : array-like of shape (n_samples,), optional
            The name of each sample's clinic or data set. Passed to each step whose `fit` has this
            parameter, and to a splitter whose `split` has it.
        **params : dict
            ``step__parameter`` is passed to that step only. With metadata routing enabled, other
            names are passed to the steps that request them.

        Returns
        -------
        self
            The fitted pipeline.

        Raises
        ------
        ValueError
            If a step would split a group, or if weights or sources cannot reach the classifier.
        """
        self._fit_steps("fit", X, y, groups, sample_weight, masks, sources, **params)
        return self

    @available_if(SamplingPipeline._can_fit_transform)
    def fit_transform(self, X: Samples, y: Samples | None = None, **params: Any) -> Samples:
        """Fit each step, and return the output of the last.

        Parameters
        ----------
        X, y, **params
            As for `fit`, including `groups`, `sample_weight`, `masks` and `sources`.

        Returns
        -------
        array-like of shape (n_resampled, n_features)
            The transformed samples.
        """
        return self._fit_steps("fit_transform", X, y, **params)

    @available_if(lambda pipeline: hasattr(pipeline._final_estimator, "fit_predict"))
    def fit_predict(self, X: Samples, y: Samples | None = None, **params: Any) -> Samples:
        """Fit each step, and return the predictions of the last.

        Parameters
        ----------
        X, y, **params
            As for `fit`, including `groups`, `sample_weight`, `masks` and `sources`.

        Returns
        -------
        ndarray of shape (n_resampled,)
            The predictions.
        """
        return self._fit_steps("fit_predict", X, y, **params)

    @available_if(SamplingPipeline._can_fit_resample)
    def fit_resample(self, X: Samples, y: Samples | None = None, **params: Any) -> Samples:
        """Fit each step, and return the output of the last, which is a sampler.

        Parameters
        ----------
        X, y, **params
            As for `fit`, including `groups`, `sample_weight`, `masks` and `sources`.

        Returns
        -------
        X, y : array-like of length n_resampled
            The resampled data.
        """
        return self._fit_steps("fit_resample", X, y, **params)

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the steps' requests, and the pipeline's own for its metadata.

        Returns
        -------
        MetadataRouter
            The routing information.
        """
        return super().get_metadata_routing().add_self_request(self)

    def _fit_steps(
        self,
        method: str,
        X: Samples,
        y: Samples | None,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        masks: Samples | None = None,
        sources: ArrayLike | None = None,
        **params: Any,
    ) -> Samples:
        """Fit all steps, the last by `method`, and return its result."""
        self._validate_params()
        self.steps = list(self.steps)
        self._validate_steps()
        metadata = make_metadata(X, groups, sample_weight, masks, sources)
        check_metadata_delivery(self, metadata)
        pending_params = self._route_params(method, params)
        memory = check_memory(self.memory)
        is_caching = getattr(memory, "location", True) is not None

        for step_index, step_name, step in self._iter(with_final=False, filter_resample=False):
            step_params = self._prepare_params(
                step_index, pending_params.pop(step_name), params, metadata
            )
            step_method = "fit_resample" if is_sampler(step) else "fit_transform"
            unfitted_step = clone(step) if is_caching else step
            with _print_elapsed_time("Pipeline", self._log_message(step_index)):
                output, fitted_step = memory.cache(_fit_step)(
                    unfitted_step, step_method, X, y, metadata, step_params
                )
            self.steps[step_index] = (step_name, fitted_step)
            if is_sampler(step):
                metadata = self._resample_metadata(
                    step_index, X, output[0], metadata, pending_params
                )
                X, y = output
            else:
                X = output

        if self._final_estimator == "passthrough":
            return X
        step_index = len(self.steps) - 1
        step_name, step = self.steps[step_index]
        step_params = self._prepare_params(step_index, pending_params[step_name], params, metadata)
        with _print_elapsed_time("Pipeline", self._log_message(step_index)):
            return _fit_step(step, method, X, y, metadata, step_params)[0]

    def _route_params(self, method: str, params: FitParams) -> dict[str, StepParams]:
        """Distribute the parameters to the steps, by their prefix or by the steps' requests."""
        if self.transform_input is not None and not get_config()["enable_metadata_routing"]:
            raise ValueError("transform_input requires enable_metadata_routing=True.")
        unprefixed_params = {key: value for key, value in params.items() if "__" not in key}
        requested_params = self._check_method_params(method=method, props=unprefixed_params)
        routed_params: dict[str, StepParams] = {}
        for _, step_name, _ in self._iter(filter_resample=False):
            routed_params[step_name] = {
                method_name: dict(requested_params[step_name].get(method_name, {}))
                for method_name in (*_FIT_METHODS, "transform")
            }
        for key in params.keys() - unprefixed_params.keys():
            step_name, _, parameter_name = key.partition("__")
            if step_name not in self.named_steps:
                raise ValueError(f"{key} names none of the steps {list(self.named_steps)}.")
            if step_name not in routed_params:  # a "passthrough" step
                continue
            for method_name in _FIT_METHODS:
                routed_params[step_name][method_name][parameter_name] = params[key]
        return routed_params

    def _prepare_params(
        self,
        step_index: int,
        step_params: StepParams,
        all_params: FitParams,
        metadata: pd.DataFrame,
    ) -> StepParams:
        """Apply `transform_input`, and add the metadata that only a step's request delivers."""
        step = self.steps[step_index][1]
        step_params = self._get_metadata_for_step(
            step_idx=step_index, step_params=step_params, all_params=all_params
        )
        if metadata.empty or not get_config()["enable_metadata_routing"]:
            return step_params
        columns = unpack_metadata(metadata)
        undelivered_names = [name for name in columns if not needs_metadata(step, [name])]
        with suppress(NotImplementedError):  # AdaBoost has no routing
            routing = get_routing_for_object(step)
            for method_name, method_params in step_params.items():
                for column_name in routing.consumes(method_name, undelivered_names):
                    method_params.setdefault(column_name, columns[column_name])
        return step_params

    def _resample_metadata(
        self,
        step_index: int,
        X: Samples,
        X_resampled: Samples,
        metadata: pd.DataFrame,
        pending_params: dict[str, StepParams],
    ) -> pd.DataFrame:
        """Return the metadata after the sampler at `step_index`, and resample `pending_params`."""
        sampler = self.steps[step_index][1]
        if not hasattr(sampler, "sample_indices_"):
            context = FitContext.from_metadata(metadata).drop_metadata(sampler)
            context = replace(context, n_samples=_num_samples(X_resampled))
            for _, step in self.steps[step_index + 1 :]:
                check_nested_estimator(step, context)
            return pd.DataFrame()
        for step_params in pending_params.values():
            for method_name, method_params in step_params.items():
                step_params[method_name] = resample_params(method_params, X, sampler)
        return make_metadata(X_resampled, **resample_params(unpack_metadata(metadata), X, sampler))


def _fit_step(
    step: BaseEstimator,
    method: str,
    X: Samples,
    y: Samples | None,
    metadata: pd.DataFrame,
    params: StepParams,
) -> tuple[Samples, BaseEstimator]:
    """Return the method's result and the fitted step, both of which `memory` caches."""
    if method == "fit_transform" and not hasattr(step, "fit_transform"):
        fit_with_metadata(step, "fit", X, y, metadata, params["fit"])
        return step.transform(X, **params["transform"]), step
    return fit_with_metadata(step, method, X, y, metadata, params[method]), step
