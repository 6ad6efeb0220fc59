"""Write submission files for the ISIC challenge."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from .._images.references import as_masks, as_refs
from .._labels.taxonomy import MILK10K_CLASSES, get_diagnosis_code, list_ancestors
from .._masks.loading import load_mask, read_matching_mask
from .._utils.files import write_csv, write_mask
from .._utils.lazy import LazyModule
from .._utils.overwrite_guard import OverwriteGuard
from .._utils.typing import FilePath, Samples

pd = LazyModule("pandas")
validation = LazyModule("skfuse._utils.validation")  # imports scikit-learn

# Each column is the code of its diagnosis in upper case.
_COLUMNS_BY_CHALLENGE = {
    "isic2018": ["MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC"],
    "isic2019": ["MEL", "NV", "BCC", "AK", "BKL", "DF", "VASC", "SCC", "UNK"],
    "milk10k": [name.upper() for name in MILK10K_CLASSES],
}
_UNKNOWN_COLUMN = "UNK"  # ISIC 2019's training set has no image of this class
_LESION_ID_PATTERN = re.compile(r"IL_\d+")
_MILK10K_THRESHOLD = 0.5
_MISSING_IMAGE_ID = "ISIC_0035068"
_ADJACENT_IMAGE_IDS = {"ISIC_0035067", "ISIC_0035069"}
_TIE_TOLERANCE = 1e-9
_TIE_BREAK_WEIGHT = 1e-6


def write_isic_classification(
    path: FilePath,
    images: Samples,
    probabilities: ArrayLike,
    classes: Collection[str],
    *,
    challenge: str | None = None,
) -> None:
    """Write a submission for ISIC 2018 Task 3, ISIC 2019 or MILK10k.

    The challenges' scorer counts a tie as an error, so the probability of the first tied class is
    increased slightly. It also requires ISIC_0035068, which ISIC 2018's test archive lacks: if
    `images` contains both adjacent ids, a row of equal probabilities is appended for it.

    Parameters
    ----------
    path : path
        The CSV file to write.
    images : sequence of n_samples paths or ids
        Each file's name without its suffix is its id. For MILK10k, the lesion ids, a frame with
        the column ``lesion_id``, or paths in directories that are named after the lesions.
    probabilities : array-like of shape (n_samples, n_classes)
        The output of `predict_proba`, or any scores in [0, 1]. MILK10k's macro F1 counts a score
        above 0.5 as a prediction, so pass `CalibratedClassifier.predict_scores` for it.
    classes : sequence of n_classes str
        The model's `classes_`, in any order and under any synonyms.
    challenge : {"isic2018", "isic2019", "milk10k"}, optional
        The default is the challenge that has exactly these classes, apart from ISIC 2019's UNK.
        With a challenge, subtypes are summed into its classes, and its other classes get 0.

    Examples
    --------
    >>> proba = model.predict_proba(paths)  # doctest: +SKIP
    >>> write_isic_classification("task3.csv", paths, proba, model.classes_)  # doctest: +SKIP
    """
    validation.check_choice("challenge", challenge, (None, *_COLUMNS_BY_CHALLENGE))
    class_names = [str(label) for label in classes]
    challenge = challenge or _detect_challenge(class_names)
    columns = _COLUMNS_BY_CHALLENGE[challenge]
    is_milk10k = challenge == "milk10k"
    sample_ids = _get_lesion_ids(images) if is_milk10k else _get_image_ids(images)
    scores = _check_scores(probabilities, (len(sample_ids), len(class_names)))
    if is_milk10k:
        _warn_about_low_probabilities(scores)
    column_indices = np.array([_find_column_index(name, columns) for name in class_names])
    if _ADJACENT_IMAGE_IDS.issubset(sample_ids) and _MISSING_IMAGE_ID not in sample_ids:
        sample_ids.append(_MISSING_IMAGE_ID)
        scores = np.vstack([scores, np.full(len(class_names), 1 / len(class_names))])
    column_scores = np.minimum(scores @ np.eye(len(columns))[column_indices], 1)
    frame = pd.DataFrame(_resolve_ties(column_scores, column_indices), columns=columns)
    frame.insert(0, "lesion_id" if is_milk10k else "image", sample_ids)
    write_csv(frame, path)


def write_isic_segmentation(folder: FilePath, images: Samples, masks: Samples) -> None:
    """Write a submission for ISIC's Task 1: ``<id>_segmentation.png`` for each image.

    Parameters
    ----------
    folder : path
        The output directory, which is created if necessary. Overwriting one of `images` or
        `masks` is an error.
    images : sequence of n_samples paths or ids
        Each file's name without its suffix is its id.
    masks : sequence of n_samples masks
        Each has the size of its image, as `HybridSegmenter.predict` returns them.

    Examples
    --------
    >>> write_isic_segmentation("task1", paths, segmenter.predict(paths))  # doctest: +SKIP
    """
    image_ids = _get_image_ids(images)
    output_paths = [Path(folder, f"{image_id}_segmentation.png") for image_id in image_ids]
    refs = as_refs(images)
    mask_sources = as_masks(masks, "masks", len(refs))
    image_sources = [ref.source for ref in refs]
    guard = OverwriteGuard()
    for source in image_sources + mask_sources:
        if isinstance(source, str | os.PathLike):
            guard.add_input(source)
    for output_path in output_paths:
        guard.add_output(output_path)
    for output_path, ref, mask_source in zip(output_paths, refs, mask_sources, strict=True):
        is_existing_file = Path(str(ref.source)).is_file()  # an id has no size to check
        mask = read_matching_mask(ref, mask_source) if is_existing_file else load_mask(mask_source)
        write_mask(mask, output_path)


def _detect_challenge(class_names: list[str]) -> str:
    class_columns = {(get_diagnosis_code(name) or name).upper() for name in class_names}
    for challenge, columns in _COLUMNS_BY_CHALLENGE.items():
        if class_columns in (set(columns), set(columns) - {_UNKNOWN_COLUMN}):
            return challenge
    raise ValueError(
        f"classes must be those of a challenge, {_COLUMNS_BY_CHALLENGE}, in any order; got "
        f"{class_names}. Pass challenge to write zeros for the classes that the model lacks."
    )


def _check_scores(probabilities: ArrayLike, expected_shape: tuple[int, int]) -> np.ndarray:
    scores = np.array(probabilities, dtype=float)
    is_probability = (scores >= 0) & (scores <= 1)
    if scores.shape != expected_shape or not is_probability.all():
        raise ValueError(
            f"probabilities must have shape {expected_shape} and values in [0, 1]; got shape "
            f"{scores.shape} and values from {scores.min()} to {scores.max()}."
        )
    return scores


def _find_column_index(class_name: str, columns: list[str]) -> int:
    """Return the index of the column that is the class, or its nearest broader diagnosis."""
    for code in list_ancestors(class_name) or [class_name]:
        if code.upper() in columns:
            return columns.index(code.upper())
    raise ValueError(f"The class {class_name!r} belongs to none of the columns {columns}.")


def _warn_about_low_probabilities(scores: np.ndarray) -> None:
    are_probabilities = np.allclose(scores.sum(axis=1), 1, atol=1e-3)
    unpredicted_count = np.count_nonzero(scores.max(axis=1) <= _MILK10K_THRESHOLD)
    if are_probabilities and unpredicted_count:
        warnings.warn(
            f"{unpredicted_count:,} of {len(scores):,} lesions have no probability above "
            f"{_MILK10K_THRESHOLD}, so MILK10k's macro F1 counts no prediction for them. Write the "
            "predict_scores of CalibratedClassifier(class_thresholds='f1') instead (train with "
            "--class-thresholds f1 on the command line).",
            stacklevel=3,
        )


def _resolve_ties(probabilities: np.ndarray, column_order: np.ndarray) -> np.ndarray:
    """Mix each row whose maximum is tied with a one-hot vector of its first most probable class.

    `column_order` is the column of each of the model's classes, so a tie goes to its prediction.
    """
    sorted_probabilities = np.sort(probabilities, axis=1)
    is_tied = sorted_probabilities[:, -1] - sorted_probabilities[:, -2] < _TIE_TOLERANCE
    top_columns = column_order[probabilities[:, column_order].argmax(axis=1)]
    one_hot = np.eye(probabilities.shape[1])[top_columns]
    mixed_probabilities = (1 - _TIE_BREAK_WEIGHT) * probabilities + _TIE_BREAK_WEIGHT * one_hot
    return np.where(is_tied[:, None], mixed_probabilities, probabilities)


def _get_lesion_ids(images: Samples) -> list[str]:
    """Return MILK10k's lesion ids, from a frame's column, the ids or the files' directories."""
    table_columns = validation.get_table_columns(images) or {}
    first_column = next(iter(table_columns.values()), images)
    lesion_ids = []
    for ref in as_refs(table_columns.get("lesion_id", first_column)):
        matching_parts = list(filter(_LESION_ID_PATTERN.fullmatch, Path(ref.path or "").parts[-2:]))
        if not matching_parts:
            raise ValueError(
                "For MILK10k, images must be lesion ids such as 'IL_0000001', as in the loader's "
                f"groups, or paths in directories with these names; got {ref!r}."
            )
        lesion_ids.append(matching_parts[-1])
    [(most_common_id, row_count)] = Counter(lesion_ids).most_common(1)
    if row_count > 1:
        raise ValueError(
            f"{row_count} rows are of the lesion {most_common_id!r}, but MILK10k takes one for "
            "each lesion. Load one image type, or image_type='paired'."
        )
    return lesion_ids


def _get_image_ids(images: Samples) -> list[str]:
    """Return the file names without suffixes, which must be unique regardless of case."""
    refs = as_refs(images)
    image_ids = [Path(ref.path).stem for ref in refs if ref.path is not None]
    if len(image_ids) < len(refs):
        raise TypeError("images must be paths or ids, because an image in memory has no name.")
    id_counts = Counter(image_id.casefold() for image_id in image_ids)
    [(most_common_id, image_count)] = id_counts.most_common(1)
    if image_count > 1:
        raise ValueError(
            f"{image_count} images are named {most_common_id!r}; the file names must be unique."
        )
    return image_ids
