"""The figures that turns gave, and their arithmetic."""

import statistics
from dataclasses import dataclass

from .bed import Json
from .cases import Case


@dataclass
class Series:
    """One contestant's microseconds for one case: from each round, the figure of each turn."""

    rounds: list[list[float]]

    @property
    def turns(self) -> list[float]:
        return sorted(figure for turns in self.rounds for figure in turns)

    @property
    def median(self) -> float:
        return statistics.median(self.turns)

    @property
    def spread(self) -> float:
        """The range of the middle half, over the median."""
        turns = self.turns
        return (turns[-1 - len(turns) // 4] - turns[len(turns) // 4]) / self.median

    def over(self, other: "Series") -> float:
        """The median ratio of neighbouring turns, from which the machine's drift cancels."""
        return statistics.median(a / b for ours, theirs in zip(self.rounds, other.rounds) for a, b in zip(ours, theirs))


Results = dict[str, dict[Case, Series]]  # by contestant


def results_json(results: Results) -> Json:
    return {
        name: [
            {**case._asdict(), "median_us": series.median, "spread": series.spread, "rounds_us": series.rounds}
            for case, series in row.items()
        ]
        for name, row in results.items()
    }
