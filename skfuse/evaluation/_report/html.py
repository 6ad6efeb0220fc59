"""Write the report as one self-contained HTML file."""

import base64

import pandas as pd

from ..._utils.files import write_atomically
from ..._utils.typing import FilePath
from .._result.evaluation import Evaluation
from .._result.methods_text import summarize_design
from .alerts import list_alerts
from .gallery import MASK_LEGEND, build_mask_galleries, list_worst_errors
from .tables import build_tables
from .templates import render_template


def write_report(
    evaluation: Evaluation,
    path: FilePath,
    *,
    verdict: pd.DataFrame | None = None,
    title: str = "Evaluation",
    show_images: bool = False,
) -> None:
    """Write the tables, the figures and the methods text as one HTML file.

    Scores, counts and curves that are based on fewer than five lesions are suppressed.

    Parameters
    ----------
    evaluation : Evaluation
        The result of `evaluate` or `validate`.
    path : path
        The file to write. It loads no external resources and contains no scripts.
    verdict : DataFrame, optional
        An ablation from `fusion_verdict`, or a comparison from `compare`.
    title : str, default="Evaluation"
        The heading of the page.
    show_images : bool, default=False
        Whether to include patient images and their file names. A classifier's report then shows
        the worst errors, with missed malignancies first. If False, a segmenter's best and worst
        masks are drawn on a gray background.

    Examples
    --------
    >>> write_report(result, "report.html", verdict=verdict)  # doctest: +SKIP
    """
    from .plots import render_figures  # imports matplotlib

    if evaluation._is_segmentation:
        galleries = build_mask_galleries(evaluation, show_images)
    else:
        galleries = {"Worst errors": list_worst_errors(evaluation) if show_images else []}
    page = render_template(
        "report.html",
        title=title,
        unit=evaluation.unit,
        design_summary=summarize_design(evaluation._design),
        alerts=list_alerts(evaluation),
        tables=build_tables(evaluation, verdict),
        figures=render_figures(evaluation, "png"),
        galleries=galleries,
        legend=MASK_LEGEND if evaluation._is_segmentation else {},
        methods=evaluation.methods,
        facts=evaluation.facts,
        to_data_uri=_to_data_uri,
    )
    with write_atomically(path) as file:
        file.write(page.encode(errors="replace"))


def _to_data_uri(content: bytes, image_format: str) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"
