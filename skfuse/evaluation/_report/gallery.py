"""The example images of the report: the worst errors, or the worst and the best masks."""

import io
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from ..._images.references import ImageRef
from ..._labels.key_class import rank_severity
from ..._labels.label_sets import make_membership
from ..._labels.taxonomy import get_display_name
from ..._masks.overlay import GROUND_TRUTH_COLOR, PREDICTED_COLOR, render_overlay
from .._result.evaluation import Evaluation
from .._result.formatting import format_class_name

MASK_LEGEND = {"Predicted": PREDICTED_COLOR, "Ground-truth": GROUND_TRUTH_COLOR}

_ERROR_COUNT = 12
_THUMBNAIL_SIZE = (256, 256)
_BACKGROUND_GRAY = 0.3


class GalleryItem(NamedTuple):
    """An example image and its caption."""

    name: str
    content: bytes  # a JPEG file, or empty if the model's input was not images
    caption_lines: list[str]


def list_worst_errors(evaluation: Evaluation) -> list[GalleryItem]:
    """List misclassified images, one for each lesion.

    The most severe diagnoses that were predicted as benign come first. Ties are ordered by the
    probability of the true class, lowest first.
    """
    predictions = evaluation._class_predictions
    if predictions is None:
        return []
    samples = evaluation.predictions
    membership = make_membership(predictions.true, predictions.probabilities.columns)
    true_probabilities = (evaluation.probabilities.to_numpy() * membership).sum(axis=1)
    true_severities = rank_severity(samples["true"], evaluation.key_class)
    is_predicted_benign = rank_severity(samples["predicted"], evaluation.key_class) == 0
    samples = samples.assign(
        true_probability=np.where(membership.any(axis=1), true_probabilities, np.nan),
        missed_severity=np.where(is_predicted_benign, true_severities, 0),
    )
    errors = samples[predictions.is_error]
    errors = errors.sort_values(["missed_severity", "true_probability"], ascending=[False, True])

    gallery_items = []
    for sample_index, error in errors.drop_duplicates("lesion").head(_ERROR_COUNT).iterrows():
        true_name = format_class_name(error["true"])
        caption_lines = [
            f"{true_name}, predicted as {get_display_name(error['predicted'])}",
            _format_true_probability(error["true_probability"]),
        ]
        content = encode_thumbnail(evaluation.images[sample_index]) if evaluation.images else b""
        gallery_items.append(
            GalleryItem(_format_image_name(error["image"]), content, caption_lines)
        )
    return gallery_items


def build_mask_galleries(evaluation: Evaluation, show_images: bool) -> dict[str, list[GalleryItem]]:
    """Return the worst and the best masks by heading, drawn on gray unless `show_images`."""
    gallery_items = []
    for sample_index, (predicted_mask, true_mask) in evaluation.outlines.items():
        image_name = evaluation.predictions.at[sample_index, "image"]
        jaccard = evaluation.predictions.at[sample_index, "jaccard"]
        if show_images:
            background = evaluation.images[sample_index]
        else:
            background = ImageRef(np.full((1, 1), _BACKGROUND_GRAY))
            if isinstance(image_name, str):  # A file name may identify a patient.
                image_name = sample_index
        colored_masks = [(true_mask, GROUND_TRUTH_COLOR), (predicted_mask, PREDICTED_COLOR)]
        content = render_overlay(background, colored_masks, max(true_mask.shape))
        caption_lines = [f"Jaccard index {jaccard:.3f}"]
        gallery_items.append(GalleryItem(_format_image_name(image_name), content, caption_lines))
    worst_count = len(gallery_items) // 2
    return {
        "Worst masks": gallery_items[:worst_count],
        "Best masks": gallery_items[worst_count:][::-1],
    }


def _format_image_name(image: str | int) -> str:
    return image if isinstance(image, str) else f"Row {image}"


def _format_true_probability(probability: float) -> str:
    if pd.isna(probability):
        return "The model has no such class"
    percentage = "under 0.1%" if probability < 0.001 else f"{probability:.1%}"
    return f"Probability of the true class: {percentage}"


def encode_thumbnail(ref: ImageRef) -> bytes:
    """Return a reduced copy of the image as a JPEG file."""
    image = Image.fromarray(ref.load())
    image.thumbnail(_THUMBNAIL_SIZE)
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
