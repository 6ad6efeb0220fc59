"""Join data sets from several clinics or publishers into one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from ..._cache.store import CacheOption
from ..._images.model_inputs import DEFAULT_IMAGE_COLUMN
from ..._utils.validation import as_column, check_flag
from .duplicates import find_cross_source_duplicates, merge_group_ids, warn_about_duplicates
from .labels import ClassOption, join_labels
from .sources import DataSource, read_source


def concat_datasets(
    datasets: Mapping[Any, Mapping[str, Any]],
    *,
    classes: ClassOption = None,
    find_copies: bool = True,
    cache: CacheOption = True,
) -> Bunch:
    """Join data sets, with common class names, distinct ids and the source of each sample.

    Synonyms, such as "mel" and "Melanoma", get the name that the first source uses. A subtype is
    merged into a broader diagnosis if a source does not tell them apart. A coarse label, such as
    "benign", is kept, and trains as the set of its subclasses.

    Parameters
    ----------
    datasets : dict
        Each source's name, and a loader's result or a dict with the same keys, of which only
        ``images`` is required.
    classes : str or list, optional
        The classes to keep, or the name of the source whose classes to keep. Their subtypes are
        merged into them, and all other samples are dropped. The default keeps every sample.
    find_copies : bool, default=True
        Whether to detect near-duplicates across sources too, and not only equal pixels.
    cache : bool, path or "read-only", default=True
        The cache for the detection of duplicates, as in `load_image_folder`.

    Returns
    -------
    Bunch
        images : ndarray of shape (n_samples,) or DataFrame
            The images in the order of `datasets`. A frame if any source has a frame of image
            columns; a source with one image for each sample then fills the first column.
        target : ndarray of shape (n_samples,) or None
            The classes, with None for a source that has no labels; None if no source has any.
        groups : ndarray of shape (n_samples,)
            ``"<source>/<id>"``. Groups with a duplicate in common get one id, even across sources.
            In a source without groups, each sample is a group, with a warning.
        sources : ndarray of shape (n_samples,)
            The keys of `datasets`.
        masks : ndarray of shape (n_samples,) or None
            The masks, with None for a sample that has none; None if there are no masks.
        frame : DataFrame
            The sources' frames, with the image columns and ``source``. ``age``, ``sex`` and
            ``site`` have common values; the other columns keep each source's own.
        duplicates : DataFrame
            A row for each image that has a duplicate in another source: ``duplicate_set``,
            ``sample_index``, ``source``, ``image`` (its path), ``label`` and ``has_conflict``,
            which is whether the labels in its set contradict each other.

    Examples
    --------
    >>> from skfuse.datasets import make_lesions
    >>> clinic = make_lesions(10, image_size=32, random_state=0)
    >>> archive = make_lesions(20, image_size=32, random_state=1)
    >>> data = concat_datasets({"clinic": clinic, "archive": archive}, cache=False)
    >>> data.sources[[0, -1]].tolist()
    ['clinic', 'archive']
    """
    _check_datasets(datasets)
    check_flag("find_copies", find_copies)
    sources = [read_source(name, dataset) for name, dataset in datasets.items()]
    labels = join_labels(sources, classes)
    is_kept = np.full(len(labels), True) if classes is None else pd.notna(labels)
    labels = labels[is_kept]
    sample_counts = [len(source.labels) for source in sources]
    source_names = as_column(list(datasets), "datasets").repeat(sample_counts)[is_kept]
    group_ids = np.concatenate([source.group_ids for source in sources])[is_kept]
    masks = np.concatenate([source.masks for source in sources])[is_kept]
    image_columns = {name: images[is_kept] for name, images in _join_images(sources).items()}

    duplicates = find_cross_source_duplicates(
        image_columns, source_names, labels, find_copies=find_copies, cache=cache
    )
    warn_about_duplicates(duplicates)
    image_table = pd.DataFrame(image_columns, dtype=object)
    frame = _join_frames(sources)[is_kept].reset_index(drop=True)
    frame = frame.drop(columns=[DEFAULT_IMAGE_COLUMN, *image_columns], errors="ignore")
    has_image_table = any(source.has_image_table for source in sources)
    return Bunch(
        images=image_table if has_image_table else image_columns[DEFAULT_IMAGE_COLUMN],
        target=as_column(labels, "target") if pd.notna(labels).any() else None,
        groups=merge_group_ids(group_ids, duplicates),
        sources=source_names,
        masks=masks if pd.notna(masks).any() else None,
        frame=frame.join(image_table).assign(source=source_names),
        duplicates=duplicates,
    )


def _check_datasets(datasets: object) -> None:
    is_nonempty_mapping = isinstance(datasets, Mapping) and len(datasets) > 0
    if not is_nonempty_mapping or isinstance(datasets, Bunch):
        raise TypeError(
            "datasets must be a dict of each source's name and data set, as in {'clinic': clinic, "
            f"'ham': ham}}; got {datasets!r:.60}."
        )


def _join_images(sources: list[DataSource]) -> dict[str, np.ndarray]:
    """Concatenate the image columns by name, with None where a source lacks a column."""
    table_columns = [
        column for source in sources if source.has_image_table for column in source.image_columns
    ]
    parts_by_column: dict[str, list[np.ndarray]] = {
        column: [] for column in table_columns or [DEFAULT_IMAGE_COLUMN]
    }
    first_column = next(iter(parts_by_column))
    for source in sources:
        image_columns = source.image_columns
        if not source.has_image_table:
            image_columns = {first_column: image_columns[DEFAULT_IMAGE_COLUMN]}
        missing_images = np.full(len(source.labels), None)
        for column, parts in parts_by_column.items():
            parts.append(image_columns.get(column, missing_images))
    return {column: np.concatenate(parts) for column, parts in parts_by_column.items()}


def _join_frames(sources: list[DataSource]) -> pd.DataFrame:
    frame = pd.concat([source.frame for source in sources], ignore_index=True)
    categorical_columns = frame.columns.intersection(["sex", "site"])
    return frame.fillna(dict.fromkeys(categorical_columns, "unknown"))
