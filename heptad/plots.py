"""Small charts as SVG text, for a file or straight into a page. They have no scripts, and labels stay text."""

import math
from collections.abc import Mapping, Sequence
from html import escape

Points = Sequence[tuple[float, float]]

WIDTH, HEIGHT = 720, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 68, 24, 60, 48
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#666666")  # safe for colour blindness
_CHARACTER = 7  # the width of one, roughly
_MOST_MARKED = 60
_BAR = 26


def line_chart(series: Mapping[str, Points], *, title: str, x_label: str = "", y_label: str = "") -> str:
    """One line for each name. Both axes include zero, and points that are not finite are left out."""
    lines = {name: [(x, y) for x, y in points if math.isfinite(x + y)] for name, points in series.items()}
    across = _Axis([x for points in lines.values() for x, _ in points], _LEFT, WIDTH - _RIGHT)
    up = _Axis([y for points in lines.values() for _, y in points], HEIGHT - _BOTTOM, _TOP)
    parts = [_text(across.at(x), HEIGHT - _BOTTOM + 18, _number(x), "middle") for x in across.ticks]
    for y in up.ticks:
        parts.append(f'<path d="M{_LEFT} {up.at(y)}H{WIDTH - _RIGHT}" stroke="#ddd"/>')
        parts.append(_text(_LEFT - 8, up.at(y) + 4, _number(y), "end"))
    parts.append(_text((WIDTH + _LEFT - _RIGHT) / 2, HEIGHT - 10, x_label, "middle"))
    parts.append(f'<g transform="rotate(-90)">{_text((_BOTTOM - _TOP - HEIGHT) / 2, 16, y_label, "middle")}</g>')
    legend_at = _LEFT
    for index, (name, points) in enumerate(lines.items()):
        colour, placed = _COLOURS[index % len(_COLOURS)], [(across.at(x), up.at(y)) for x, y in points]
        path = " ".join(f"{x},{y}" for x, y in placed)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        if len(placed) <= _MOST_MARKED:
            parts += (f'<circle cx="{x}" cy="{y}" r="2.5" fill="{colour}"/>' for x, y in placed)
        parts.append(f'<rect x="{legend_at}" y="39" width="14" height="4" fill="{colour}"/>')
        parts.append(_text(legend_at + 19, 45, name))
        legend_at += 36 + _CHARACTER * len(name)
    return _svg(title, HEIGHT, parts)


def bar_chart(values: Mapping[str, float], *, title: str, label: str = "") -> str:
    """One horizontal bar for each name, in the order given. Values that are not finite are left out."""
    bars = {name[:40]: value for name, value in values.items() if math.isfinite(value)}
    across = _Axis(list(bars.values()), 24 + _CHARACTER * max(map(len, bars), default=0), WIDTH - 80)
    parts = []
    for row, (name, value) in enumerate(bars.items()):
        y, (left, right) = 40 + row * _BAR, sorted((across.at(0), across.at(value)))
        parts.append(f'<rect x="{left}" y="{y}" width="{right - left:.1f}" height="{_BAR - 8}" fill="{_COLOURS[0]}"/>')
        parts += (_text(across.start - 8, y + 13, name, "end"), _text(right + 6, y + 13, _number(value)))
    height = 68 + len(bars) * _BAR
    return _svg(title, height, [*parts, _text(WIDTH / 2, height - 10, label, "middle")])


def stacked(*charts: str) -> str:
    """Several charts as one picture, each below the last."""
    parts, y = [], 0
    for chart in charts:
        parts.append(f'<g transform="translate(0 {y})">{chart}</g>')
        y += int(chart.partition(' height="')[2].partition('"')[0])
    return f"{_opening(y)}{''.join(parts)}</svg>"


class _Axis:
    """About five round ticks that span zero and the values."""

    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        low, high = min([0, *values]), max([0, *values])
        high = high if high > low else 1
        unit = 10.0 ** math.floor(math.log10((high - low) / 5))
        step = next(unit * times for times in (1, 2, 5, 10) if (high - low) / (unit * times) <= 6)
        self.ticks = [n * step for n in range(math.floor(low / step), math.ceil(round(high / step, 9)) + 1)]
        self.start, self.end = start, end

    def at(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{_escaped(text)}</text>'


def _escaped(text: str) -> str:
    return escape("".join(character if character.isprintable() else " " for character in text))


def _opening(height: int) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
        ' role="img" font-family="sans-serif" font-size="12" fill="#222">'
    )


def _svg(title: str, height: int, parts: Sequence[str]) -> str:
    heading = f'<g font-size="15" font-weight="bold">{_text(12, 22, title)}</g>'
    background = f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>'
    return f"{_opening(height)}<title>{_escaped(title)}</title>{background}{heading}{''.join(parts)}</svg>"
