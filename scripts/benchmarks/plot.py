"""Plots as SVG, with no library: a cluster's login node may have none."""

import itertools
import math
from dataclasses import dataclass
from html import escape

from .cases import size_text

WIDTH, HEIGHT = 720, 420
LEFT, RIGHT, TOP, BOTTOM = 70, 690, 80, 370
COLOURS = "#0072b2", "#d55e00", "#009e73", "#777777", "#cc79a7", "#e69f00"  # told apart by the colour-blind too
CHARACTER_WIDTH = 7

Curve = list[tuple[int, float]]


@dataclass
class Axis:
    """Maps low..high onto start..end."""

    low: float
    high: float
    start: float
    end: float

    def at(self, value: float) -> float:
        share = math.log(value / self.low) / math.log(self.high / self.low) if self.high > self.low else 0.5
        return round(self.start + share * (self.end - self.start), 1)


def label(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'


def frame(title: str, caption: str, height: int) -> list[str]:
    return [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
        'font-family="sans-serif" font-size="12" fill="#222">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        label(LEFT, 24, title, 'font-size="16" font-weight="bold"'),
        label(LEFT, 42, caption, 'fill="#666"'),
    ]


def grid(sizes: list[int], decades: list[float], x: Axis, y: Axis) -> list[str]:
    parts = []
    for size in sizes:
        parts.append(f'<path d="M{x.at(size)} {TOP}V{BOTTOM}" stroke="#eee"/>')
        parts.append(label(x.at(size), BOTTOM + 18, size_text(size), 'text-anchor="middle"'))
    for decade in decades:
        parts.append(f'<path d="M{LEFT} {y.at(decade)}H{RIGHT}" stroke="#ccc"/>')
        parts.append(label(LEFT - 8, y.at(decade) + 4, f"{decade:,.10g}", 'text-anchor="end"'))
    return parts


def log_log_plot(title: str, caption: str, curves: dict[str, Curve]) -> str:
    sizes = sorted({size for curve in curves.values() for size, _ in curve})
    powers = [math.log10(value) for curve in curves.values() for _, value in curve]
    decades = [10.0**power for power in range(math.floor(min(powers)), math.floor(max(powers)) + 2)]
    x, y = Axis(sizes[0], sizes[-1], LEFT, RIGHT), Axis(decades[0], decades[-1], BOTTOM, TOP)
    parts = [
        *frame(title, caption, HEIGHT),
        label((LEFT + RIGHT) / 2, HEIGHT - 10, "message size", 'text-anchor="middle"'),
        *grid(sizes[:: math.ceil(len(sizes) / 12)], decades, x, y),
    ]
    key = LEFT
    for (name, curve), colour in zip(curves.items(), itertools.cycle(COLOURS)):
        points = [(x.at(size), y.at(value)) for size, value in sorted(curve)]
        path = " ".join(f"{across},{down}" for across, down in points)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{across}" cy="{down}" r="3" fill="{colour}"/>' for across, down in points]
        parts += [f'<path d="M{key} 62h18" stroke="{colour}" stroke-width="3"/>', label(key + 24, 66, name)]
        key += 44 + CHARACTER_WIDTH * len(name)
    return "\n".join([*parts, "</svg>\n"])


def ratio_plot(title: str, caption: str, ratios: dict[str, float]) -> str:
    """A bar for each ratio, from 1: to the left if it is faster, and to the right if slower."""
    row_height, names_end = 18, LEFT + 100
    reach = max(2, *ratios.values(), *(1 / ratio for ratio in ratios.values()))
    x = Axis(1 / reach, reach, names_end + 50, RIGHT - 40)
    bottom = TOP + row_height * len(ratios)
    parts = frame(title, caption, bottom + 20)
    parts += [label(x.at(1) - 8, TOP - 8, "faster", 'text-anchor="end"'), label(x.at(1) + 8, TOP - 8, "slower")]
    for row, (name, ratio) in enumerate(ratios.items()):
        y, slower = TOP + row_height * row + row_height // 2, ratio > 1
        parts += [
            label(names_end, y + 4, name, 'text-anchor="end"'),
            f'<path d="M{x.at(1)} {y}H{x.at(ratio)}" stroke="{COLOURS[slower]}" stroke-width="12"/>',
            label(x.at(ratio) + (5 if slower else -5), y + 4, f"{ratio:.2f}", "" if slower else 'text-anchor="end"'),
        ]
    return "\n".join([*parts, f'<path d="M{x.at(1)} {TOP}V{bottom}" stroke="#222"/>', "</svg>\n"])
