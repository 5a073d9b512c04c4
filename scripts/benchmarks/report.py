"""Markdown tables, which read well on a terminal too."""

from collections.abc import Callable
from dataclasses import dataclass

from .bed import Json
from .cases import MESSAGES_SHOWN, Case
from .series import Results

Figure = Callable[[Case, float], float]  # what to show for so many microseconds per message


@dataclass
class Section:
    """What one measure found, for people and for programs."""

    text: str
    data: Json


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def table(title: str, heading: list[str], rows: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(heading, *rows)]

    def line(cells: list[str]) -> str:
        padded = [cell.rjust(width) for cell, width in zip(cells, widths)]
        return "| " + " | ".join([cells[0].ljust(widths[0]), *padded[1:]]) + " |\n"

    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return f"## {title}\n\n" + "".join(map(line, [heading, rule, *rows])) + "\n"


def as_time(case: Case, microseconds: float) -> float:
    return microseconds * MESSAGES_SHOWN.get(case.test, 1)


def as_bandwidth(case: Case, microseconds: float) -> float:
    return case.size / microseconds


def figure_rows(results: Results, cases: list[Case], figure: Figure) -> list[list[str]]:
    """A row for each case, with each contestant's median and spread."""
    return [
        [str(case)]
        + [
            f"{number(figure(case, row[case].median))} ({row[case].spread:.0%})" if case in row else "-"
            for row in results.values()
        ]
        for case in cases
    ]
