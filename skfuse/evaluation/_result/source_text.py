"""The sentences of the methods text on how the sources were used."""

from collections.abc import Iterable, Iterator

from ..._labels.taxonomy import get_display_name
from ..._utils.sources import SourceName
from .._statistics.predictions import Predictions
from .design import SourceDesign, StudyDesign
from .formatting import format_count, format_list
from .suppression import SUPPRESSED


def format_sources(sources: SourceDesign, names: Iterable[SourceName] | None = None) -> str:
    """Return, for example, "clinic (300 images) and ham (10,015 images)"."""
    items = []
    for name in sources.image_counts if names is None else names:
        count = sources.image_counts[name]
        count_text = f"count {SUPPRESSED}" if count is None else format_count(count, "image")
        items.append(f"{name} ({count_text})")
    return format_list(items)


def describe_held_out_sources(design: StudyDesign, sources: SourceDesign) -> Iterator[str]:
    """Describe leave-one-source-out cross-validation."""
    held_out_text = f"each of the sources {format_sources(sources)} was held out in turn"
    if sources.test_source is not None:
        held_out_text = f"the source {sources.test_source} was held out"
    training_text = "the other sources"
    if sources.test_source is not None:
        training_text = format_sources(sources, sources.added_sources)
    yield (
        f"For external validation (leave-one-source-out), {held_out_text}, and predicted by a "
        f"model that was trained only on {training_text}."
    )
    yield _describe_exclusion(design)


def describe_training_sources(design: StudyDesign, sources: SourceDesign) -> Iterator[str]:
    """Describe the sources of folds that divide a source."""
    if sources.test_source is None:
        yield f"The folds pooled the sources {format_sources(sources)}."
        return
    yield f"Only the source {sources.test_source} was divided into folds and scored."
    if sources.added_sources:
        added_text = format_sources(sources, sources.added_sources)
        yield f"The training set of every fold also contained {added_text}."
        yield _describe_exclusion(design)


def describe_source_scoring(design: StudyDesign, predictions: Predictions) -> Iterator[str]:
    """State the rule by which each source is scored."""
    sources = design.sources
    if sources is None or sources.test_source is not None or len(sources.image_counts) < 2:
        return
    yield (
        "Each source was also scored separately, at the granularity of its own labels. Its means "
        "include only the classes that both it and the model have, and a prediction of another "
        "class counts as an error."
    )
    if design.is_cross_validated and design.is_external:
        yield (
            "The pooled scores mix the probabilities of several models, which can distort AUCs; "
            "the scores by source are the primary result."
        )
    if predictions.unaveraged_classes:
        class_names = format_list(map(get_display_name, predictions.unaveraged_classes))
        yield (
            f"Only one source has {class_names}, so the model that was tested on it could not "
            "learn that; such images count as errors, and the pooled means omit these classes."
        )


def _describe_exclusion(design: StudyDesign) -> str:
    return (
        f"Images that share a {design.unit} with a test image, or duplicate one, were excluded "
        "from that training set."
    )
