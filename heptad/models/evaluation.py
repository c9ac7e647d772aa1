"""How well a model does, as data for the terminal, the registry and the HTML report."""

from html import escape
from typing import NamedTuple

from heptad.core.learned_policy import Kind
from heptad.core.values import Record
from heptad.plots import bar_chart, line_chart

_STYLE = """body{font:15px/1.5 sans-serif;max-width:760px;margin:2em auto;padding:0 1em;color:#222;background:#fff}
table{border-collapse:collapse;width:100%}td,th{padding:3px 8px;border-bottom:1px solid #ddd;text-align:right}
td:first-child,th:first-child{text-align:left}svg{max-width:100%;height:auto;margin-top:1.5em}"""
_FEATURES_SHOWN = 20

Figures = dict[str, float | int | None]  # a float is a share


class Curve(Record, frozen=True):
    title: str
    x_label: str
    y_label: str
    series: dict[str, list[tuple[float, float]]]


class Evaluation(Record, frozen=True, omit_defaults=False):
    kind: Kind
    summary: str
    score: float  # recall@3, or the share of cost saved
    tables: dict[str, dict[str, Figures]]
    curves: list[Curve]
    importance: dict[str, float] = {}
    objection: str | None = None  # to promoting it


class Trained(NamedTuple):
    model: bytes
    evaluation: Evaluation


def cells(title: str, table: dict[str, Figures]) -> list[list[str]]:
    """The header, then the rows."""
    header = [title, *next(iter(table.values()), ())]
    return [header, *([name, *map(_shown, figures.values())] for name, figures in table.items())]


def _shown(figure: float | int | None) -> str:
    return "-" if figure is None else f"{figure:.1%}" if isinstance(figure, float) else f"{figure:,}"


def as_html(evaluation: Evaluation) -> str:
    title = f"Heptad {evaluation.kind} model"
    verdict = f"It cannot be promoted: {evaluation.objection}" if evaluation.objection else "It may be promoted."
    parts = [f"<h1>{title}</h1><p>{escape(evaluation.summary)}</p><p>{escape(verdict)}</p>"]
    for name, table in evaluation.tables.items():
        header, *rows = cells("", table)
        lines = [_row("th", header), *(_row("td", row) for row in rows)]
        parts.append(f"<h2>{escape(name.capitalize())}</h2><table>{''.join(lines)}</table>")
    parts += (line_chart(c.series, title=c.title, x_label=c.x_label, y_label=c.y_label) for c in evaluation.curves)
    total = sum(evaluation.importance.values()) or 1
    leading = sorted(evaluation.importance.items(), key=lambda item: -item[1])[:_FEATURES_SHOWN]
    shares = {name: round(100 * gain / total, 1) for name, gain in leading}
    parts.append(bar_chart(shares, title="Feature importance", label="share of the trees' gain, %"))
    head = f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>'
    return "\n".join([head, *parts, "</html>"])


def _row(tag: str, texts: list[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(text)}</{tag}>' for text in texts)}</tr>"
