"""One self-contained HTML page about a fit or a comparison."""

import base64
import io
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from html import escape
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from latentia import plots
from latentia.checks import Check, examine
from latentia.classifier import LatentClassifier
from latentia.comparison import comparison_parts
from latentia.distance_examination import DistanceExamination
from latentia.outputs import write_text

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 64rem; margin: 2rem auto;
  padding: 0 1rem }
h1, p, figcaption { overflow-wrap: anywhere }
h2 { border-bottom: 1px solid #ccc; margin-top: 2rem }
p { margin: 0.3rem 0; white-space: pre-wrap }
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #f5f5f5; padding: 0.8rem; font-size: 0.8rem }
.row { display: flex; flex-wrap: wrap; gap: 0 2rem; align-items: flex-start }
figure { margin: 1rem 0; max-width: 100%; overflow-x: auto }
figure.half { width: 31rem }
img { max-width: 100% }
figcaption { color: #555; font-size: 0.9rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 0.2rem 0.7rem; text-align: right; border-bottom: 1px solid #ddd; white-space: pre }
tr > th:first-child { text-align: left }
"""
WORST = 10


def html_report(subject: Any, path: str | os.PathLike[str] | None = None, *, title: str | None = None) -> str:
    """A page about a fitted model, or about the result of `compare`. With a path, it is also written there."""
    if isinstance(subject, LatentClassifier):
        page = fit_page(subject, subject.check(), title)
    elif isinstance(subject, pd.DataFrame) and "elpd_diff" in subject:
        page = _page(title or "Comparison of variants", _comparison(subject))
    else:
        raise TypeError(
            f"A report is of a fitted classifier or of the result of compare; got a {type(subject).__name__}."
        )
    if path is not None:
        write_text(page, path)
    return page


def fit_page(model: LatentClassifier, found: Check, title: str | None = None) -> str:
    return _page(title or type(model).__name__, _fit(model, found))


def _page(title: str, body: Iterable[str]) -> str:
    heading = escape(title)
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{heading}</title>\n<style>{STYLE}</style>\n</head>\n<body>\n<h1>{heading}</h1>",
            *body,
            "</body>\n</html>\n",
        ]
    )


def _paragraphs(lines: list[str]) -> str:
    return "\n".join(f"<p>{escape(line)}</p>" for line in lines)


def _row(figures: Iterable[str]) -> str:
    return "\n".join(['<div class="row">', *figures, "</div>"])


def _table(caption: str, table: pd.DataFrame, style: str = "{:.3f}") -> str:
    cells = table.to_html(border=0, float_format=style.format, index_names=False, escape=True)
    return f"<figure><figcaption>{escape(caption)}</figcaption>\n{cells}</figure>" if len(table) else ""


def _picture(caption: str, draw: Callable[[Any], Any], size: tuple[float, float] | None = (5.6, 4.4)) -> str:
    """`draw` gets axes of this size, or without one a figure to lay out."""
    figure, image = Figure(size, layout="constrained"), io.BytesIO()
    draw(figure.subplots() if size else figure)
    # Text stays text, so that the browser's fonts supply the letters that matplotlib's lack.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure.savefig(image, format="svg", dpi=150, bbox_inches="tight", metadata=dict.fromkeys(["Date", "Creator"]))
    source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
    caption, kind = escape(caption), "half" if size else "whole"
    return f'<figure class="{kind}"><img src="{source}" alt="{caption}"><figcaption>{caption}</figcaption></figure>'


def _fit(model: Any, found: Check) -> Iterator[str]:
    summary = model.summary()
    yield "<h2>Checks</h2>"
    yield _paragraphs(found.lines)
    yield _row(
        [_table("Posterior predictive checks", found.statistics), _table("The worst fits", found.worst.head(WORST))]
    )
    if found.held_out:
        yield "<h2>Held-out prediction</h2>"
        pictures = {
            "Objects by true and predicted class.": plots.plot_confusion,
            "Honest probabilities lie on the diagonal. Bars are 90% intervals.": plots.plot_reliability,
        }
        yield _row(_picture(caption, partial(plot, model)) for caption, plot in pictures.items())
    yield "<h2>The fit</h2>"
    yield _row(_fit_pictures(model))
    yield "<h2>The model</h2>"
    yield "<pre>" + escape("\n".join(summary.lines)) + "</pre>"
    yield _row([_table("Estimates", summary.estimates, "{:.4g}"), _table("Convergence", summary.diagnostics)])


def _fit_pictures(model: Any) -> Iterator[str]:
    examination = examine(model)
    if isinstance(examination, DistanceExamination):
        if model.n_components_ > 1:
            caption = "Training objects with 90% ellipses, and contours that hold 50% and 90% of each class."
            yield _picture(caption, partial(plots.plot_embedding, model))
        yield _picture("Observed against fitted distances.", partial(plots.plot_distances, model))
    else:
        caption = "A typical signal of each class, and the worst, with 90% predictive bands."
        yield _picture(caption, lambda figure: plots.plot_signals(model, axes=figure), None)
        caption = "Each parameter's density by class. Ticks are training signals."
        yield _picture(caption, lambda figure: plots.plot_parameters(model, axes=figure), None)
    if any(group.mixtures.log_weights.shape[-1] > 1 for group in examination.snapshots()):
        yield _picture("How often two objects share a cluster.", partial(plots.plot_clusters, model))


def _comparison(table: pd.DataFrame) -> Iterator[str]:
    lines, tables = comparison_parts(table)
    yield _paragraphs(lines)
    legend = "elpd is the held-out log probability, dse the standard error of elpd_diff, and weight a stacking weight."
    for title, part in tables.items():
        draw = partial(plots.plot_comparison, table, by=title.split()[-1])
        yield f"<h2>{title}</h2>"
        yield _table(legend, part)
        yield _picture("Bars are one and two standard errors.", draw, (6.4, 1.2 + 0.4 * len(table)))
