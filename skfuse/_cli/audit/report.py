"""Write the results of an audit as an HTML page and CSV files."""

import base64
import io
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from ..._utils.files import write_atomically, write_csv
from ...evaluation import Evaluation
from ...evaluation._report.cells import Cell, Score, Table
from ...evaluation._report.gallery import encode_thumbnail
from ...evaluation._report.notebook import render_notebook_html
from ...evaluation._report.templates import render_template
from ...evaluation._result.formatting import format_class_title, format_count
from ...evaluation._result.methods_text import summarize_design
from ...inspection import ShortcutAudit
from ..outputs import AUDIT_FILE_NAMES

_MAX_LISTED_ISSUES = 24
_FIGURE_INCHES = (10.5, 4)


def write_audit_tables(audit: ShortcutAudit, label_issues: pd.DataFrame, directory: Path) -> None:
    """Write each table, even an empty one, so that no file of an earlier audit remains."""
    assert audit.masked_scores is not None
    assert audit.confounding is not None
    tables = {
        "label_issues": label_issues,
        "shortcuts": audit.effects.reset_index(),
        "masked_scores": audit.masked_scores.rename(index={"": "mean"}).reset_index(),
        "confounders": audit.confounding.label_scores.reset_index(),
        "stratum_scores": audit.confounding.stratum_scores.reset_index(),
    }
    for name, table in tables.items():
        write_csv(table, directory / AUDIT_FILE_NAMES[name])


def write_audit_page(
    evaluation: Evaluation,
    audit: ShortcutAudit,
    label_issues: pd.DataFrame,
    directory: Path,
    title: str,
    show_images: bool,
) -> Path:
    """Write one self-contained HTML file, and return its path."""
    top_issues = label_issues[label_issues["is_issue"]].head(_MAX_LISTED_ISSUES)
    issue_tables = [_build_issue_table(top_issues)] if len(top_issues) else []
    issue_sentences = summarize_label_issues(label_issues)
    if issue_tables:
        label_html = render_notebook_html(issue_sentences, issue_tables)
    else:
        label_html = render_notebook_html([], [], " ".join(issue_sentences))
    page = render_template(
        "audit.html",
        title=title,
        design_summary=summarize_design(evaluation._design),
        balanced_accuracy=Score(*evaluation.scores.loc["balanced_accuracy", ""]),
        shortcut_html=audit._repr_html_(),
        effect_figure=_render_effect_figure(audit),
        label_html=label_html,
        gallery=_build_gallery(evaluation, top_issues) if show_images else [],
    )
    page_path = directory / AUDIT_FILE_NAMES["page"]
    with write_atomically(page_path) as file:
        file.write(page.encode(errors="replace"))
    return page_path


def summarize_label_issues(label_issues: pd.DataFrame) -> list[str]:
    """Return a sentence on the probable label errors, and one on any conflicting duplicates."""
    issue_count = label_issues["is_issue"].sum()
    conflict_count = label_issues["conflicting_image"].notna().sum()
    label_text = format_count(len(label_issues), "label")
    if not issue_count:
        return [f"Of {label_text}, none is more likely wrong than right."]
    sentences = [
        f"Of {label_text}, {issue_count:,} may be wrong. Review the first rows of "
        f"{AUDIT_FILE_NAMES['label_issues']}: the model can be wrong too."
    ]
    if conflict_count:
        sentences.append(f"Duplicate images with conflicting labels: {conflict_count:,}.")
    return sentences


def _build_issue_table(issues: pd.DataFrame) -> Table:
    rows: list[list[Cell]] = [
        [
            str(rank),
            format_class_title(issue.given_label),
            _format_suggestion(issue.suggested_label),
            Score(issue.error_probability, format_spec=".2f"),
            "no" if pd.isna(issue.conflicting_image) else "yes",
        ]
        for rank, issue in enumerate(issues.itertuples(), start=1)
    ]
    header = ["Rank", "Given label", "Suggested", "Error probability", "Conflicting duplicate"]
    note = f"The rank is the row in {AUDIT_FILE_NAMES['label_issues']}, which names the image."
    return Table("The most probable label errors", header, rows, note)


def _build_gallery(evaluation: Evaluation, issues: pd.DataFrame) -> list[dict[str, str]]:
    return [
        {
            "name": str(issue.image),
            "given": format_class_title(issue.given_label),
            "suggested": _format_suggestion(issue.suggested_label),
            "content": _encode_base64(encode_thumbnail(evaluation.images[issue.Index])),
        }
        for issue in issues.itertuples()
    ]


def _format_suggestion(label: object) -> str:
    return "none" if pd.isna(label) else format_class_title(label)


def _render_effect_figure(audit: ShortcutAudit) -> str:
    figure = Figure(figsize=_FIGURE_INCHES, layout="constrained")
    audit.plot_effects(ax=figure.add_subplot())
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150)
    return _encode_base64(buffer.getvalue())


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
