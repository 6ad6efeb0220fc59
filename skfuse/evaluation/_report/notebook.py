"""HTML representations of results, for notebooks."""

from collections.abc import Sequence

from .._result.evaluation import Evaluation
from .._result.methods_text import summarize_design
from .alerts import list_alerts
from .cells import Table
from .tables import build_tables
from .templates import render_template


def render_notebook_html(
    alerts: Sequence[str],
    tables: Sequence[Table],
    summary: str = "",
    open_count: int | None = None,
) -> str:
    """Return an HTML fragment. Tables after the first `open_count` are collapsed."""
    return render_template(
        "notebook.html", summary=summary, alerts=alerts, tables=tables, open_count=open_count
    )


def render_evaluation_html(evaluation: Evaluation) -> str:
    """Return the alerts and the tables of the report, with only the main tables expanded."""
    tables = build_tables(evaluation, None)
    summary = (
        f"{summarize_design(evaluation._design)} Ranges are 95% confidence intervals over "
        f"{evaluation.unit}s."
    )
    open_count = 2 if "sources" in tables else 1
    return render_notebook_html(list_alerts(evaluation), list(tables.values()), summary, open_count)
