"""`skfuse train` and `skfuse calibrate`."""

from argparse import Namespace

from sklearn.base import BaseEstimator

from .. import save
from .._duplicates.inspection import require_readable
from .._images.references import as_refs
from ..evaluation import recalibrate
from ..evaluation._cross_validation.dataset import GroupedDataset
from .data_loading import load_classification_data, load_segmenter_training_data
from .label_options import build_label_map, get_operating_point
from .model_input import build_prediction_input, get_model_columns
from .model_options import add_calibration, build_classifier, build_segmenter, load_model
from .training_data import TrainingData, get_target_source, load_training_data


def run_train(arguments: Namespace) -> int:
    """Fit a model on all images, and save it."""
    if arguments.segmenter or arguments.pretrained:
        model, image_count = _train_segmenter(arguments)
    else:
        model, image_count = _train_classifier(arguments)
    save(model, arguments.output)
    print(f"Wrote {arguments.output}, fitted on {image_count:,} images")
    return 0


def run_calibrate(arguments: Namespace) -> int:
    """Recalibrate a saved classifier, and save the result as a new model."""
    model = load_model(arguments, "classifier")
    data = load_classification_data(arguments, get_model_columns(model).images)
    X = build_prediction_input(model, data, arguments.directory)
    operating_point = get_operating_point(arguments, model.classes_)
    label_map = build_label_map(arguments)
    calibrated_model = recalibrate(
        model, X, data.target, groups=data.groups, label_map=label_map, **operating_point
    )
    save(calibrated_model, arguments.output)
    if calibrated_model.threshold_ is not None:
        print(
            f"The threshold for a sensitivity of {calibrated_model.sensitivity:g} to "
            f"{calibrated_model.positive_class} is {calibrated_model.threshold_:.3g}."
        )
    print(
        f"Wrote {arguments.output}, calibrated on {len(data.images):,} images. Test it on "
        "different images."
    )
    return 0


def prepare_classifier(arguments: Namespace) -> tuple[BaseEstimator, TrainingData]:
    """Build the classifier and load the data, identically for `train` and `evaluate`."""
    model = build_classifier(arguments, get_target_source(arguments))
    data = load_training_data(arguments)
    return add_calibration(model, data.y, arguments), data


def _train_classifier(arguments: Namespace) -> tuple[BaseEstimator, int]:
    """Return the fitted model and the number of training images."""
    model, data = prepare_classifier(arguments)
    dataset = GroupedDataset(model, data.X, data.y, data.groups, sources=data.sources)
    return dataset.fit(model), len(dataset.sample_images.refs)


def _train_segmenter(arguments: Namespace) -> tuple[BaseEstimator, int]:
    """Return the fitted model and the number of training images."""
    if arguments.table or arguments.image_type or arguments.epochs == 0:
        raise ValueError(
            "--table, --image-type and --epochs 0 do not apply to training a segmenter."
        )
    model = build_segmenter(arguments)
    training_data, validation_data = load_segmenter_training_data(arguments)
    require_readable(as_refs(training_data.images))
    fit_params = {}
    if validation_data is not None:
        fit_params = {"X_val": validation_data.images, "y_val": validation_data.masks}
    model.fit(training_data.images, training_data.masks, **fit_params)
    return model, len(training_data.images)
