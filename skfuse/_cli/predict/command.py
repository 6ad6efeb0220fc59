"""`skfuse predict`: classify images, and detect those that are out of distribution."""

import warnings
from argparse import Namespace

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from ..._parallel.mapping import iter_batches
from ..._screening.screening import (
    MissingFamiliarityCheckWarning,
    has_detector,
    predict_all_outputs,
    screen,
)
from ..._utils.files import write_csv
from ..._utils.groups import take_rows
from ..._utils.progress import make_progress_bar, suppress_progress_bars
from ..._utils.traversal import get_final_estimator
from ...evaluation._cross_validation.classification import explain_predictions
from ..batch_processing import report_results
from ..messages import print_diagnostic
from ..model_input import ModelInput
from ..model_options import load_model
from .samples import load_samples
from .submission import write_submission

_BATCH_SIZE = 2048
_LEADING_COLUMNS = ["predicted", "reason"]
_OUT_OF_DISTRIBUTION_REASON = "no diagnosis: unlike the images that the model learnt from"


def run_predict(arguments: Namespace) -> int:
    """Write a row for each readable sample, with a prediction unless it is out of distribution."""
    if arguments.map and not arguments.submission:
        raise ValueError("--map names the columns of a submission; pass --submission.")
    model = load_model(arguments, "classifier")
    samples = load_samples(model, arguments)
    if arguments.submission:
        return write_submission(model, samples, arguments)
    if not has_detector(model):
        print_diagnostic(
            "warning",
            "This model has no out-of-distribution detector, so it classifies every image, even "
            "a blank one. The current 'skfuse train' and make_classifier include a detector.",
        )
    sample_count = len(samples.X) + len(samples.error_messages)
    unit = "samples" if len(samples.identifiers.columns) > 1 else "images"
    if not len(samples.X):
        return report_results(arguments.output, sample_count, samples.error_messages, unit)

    output_table = _predict_batches(model, samples.X, arguments.answer_all)
    errors = output_table.pop("error")
    output_table = output_table[errors.isna()]
    if len(output_table):
        column_order = [*_LEADING_COLUMNS, *output_table.columns.drop(_LEADING_COLUMNS)]
        rows = pd.concat([samples.identifiers, output_table[column_order]], axis=1, join="inner")
        write_csv(rows, arguments.output)
    error_messages = samples.error_messages + _describe_errors(errors.dropna(), samples.identifiers)
    exit_status = report_results(arguments.output, sample_count, error_messages, unit)
    if has_detector(model) and len(output_table):
        _print_familiarity_counts(output_table["familiarity"], arguments.answer_all)
    has_withheld_predictions = output_table["predicted"].isna().any()
    return 1 if has_withheld_predictions else exit_status


def _predict_batches(model: BaseEstimator, X: ModelInput, should_predict_all: bool) -> pd.DataFrame:
    batch_tables = []
    with make_progress_bar(len(X), "Predicting", True) as progress_bar, suppress_progress_bars():
        for indices in iter_batches(range(len(X)), _BATCH_SIZE):
            batch = take_rows(X, np.array(indices))
            batch_tables.append(_predict_rows(model, batch, should_predict_all))
            progress_bar.update(len(indices))
    return pd.concat(batch_tables, ignore_index=True)


def _predict_rows(model: BaseEstimator, X: ModelInput, should_predict_all: bool) -> pd.DataFrame:
    """Return the output of `screen`, with the reason for each prediction."""
    # `run_predict` prints this warning once, instead of once per batch.
    with warnings.catch_warnings(action="ignore", category=MissingFamiliarityCheckWarning):
        output_table = screen(model, X)
    probability_columns = output_table.filter(regex="^p_").columns
    is_withheld = (output_table["familiarity"] == "unfamiliar").to_numpy()
    if should_predict_all and is_withheld.any():
        labels, probabilities, _ = predict_all_outputs(model, X[is_withheld], [])
        output_table.loc[is_withheld, "predicted"] = labels
        output_table.loc[is_withheld, probability_columns] = probabilities
    if "plausible" in output_table:
        output_table["plausible"] = output_table["plausible"].dropna().map(_format_prediction_set)
    predicted_labels = output_table["predicted"].to_numpy(dtype=object)
    all_probabilities = output_table[probability_columns].to_numpy()
    reasons = explain_predictions(get_final_estimator(model), predicted_labels, all_probabilities)
    return output_table.assign(
        predicted=pd.Series(predicted_labels, index=output_table.index, dtype=object),
        reason=np.where(pd.isna(predicted_labels), _OUT_OF_DISTRIBUTION_REASON, reasons),
    )


def _describe_errors(errors: pd.Series, identifiers: pd.DataFrame) -> list[str]:
    """Name the sample of each error, since a missing image has no path of its own."""
    if len(identifiers.columns) == 1:
        return errors.tolist()
    return [
        f"In the sample {identifiers.loc[row].dropna().tolist()}: {message}"
        for row, message in errors.items()
    ]


def _format_prediction_set(labels: list[object]) -> str:
    return "; ".join(map(str, labels))


def _print_familiarity_counts(familiarity: pd.Series, should_predict_all: bool) -> None:
    familiar_count = (familiarity == "familiar").sum()
    doubtful_count = (familiarity == "doubtful").sum()
    unfamiliar_count = (familiarity == "unfamiliar").sum()
    print(
        f"Familiar: {familiar_count:,}. Doubtful: {doubtful_count:,}. "
        f"Unfamiliar: {unfamiliar_count:,}."
    )
    if not unfamiliar_count:
        return
    if should_predict_all:
        advice_text = "Do not rely on their predictions."
    else:
        advice_text = "They have no prediction; pass --answer-all to write one anyway."
    print_diagnostic("warning", f"The unfamiliar images are out of distribution. {advice_text}")
