"""What is timed."""

from typing import NamedTuple

KIB = 1024
MIB = 1024 * KIB


class Case(NamedTuple):
    test: str  # ibring-bench's name for it
    size: int
    window: int | None = None  # None: ibring-bench's default

    @property
    def request(self) -> str:
        """As ibring-bench takes it."""
        return f"{self.test}:{self.size}" + (f" {self.window}" if self.window else "")

    def __str__(self) -> str:
        return f"{self.test} {size_text(self.size)}" + (f" x {self.window}" if self.window else "")


Timings = dict[Case, float]  # microseconds per message

SIX = [
    Case("latency", 8),
    Case("latency", 4 * KIB),
    Case("latency", 64 * KIB),
    Case("rate", 8),
    Case("reused", 4 * MIB),
    Case("fresh", 8 * MIB),
]


def size_text(size: int) -> str:
    for unit, name in (MIB, "MiB"), (KIB, "KiB"):
        if size and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def parse_size(text: str) -> int:
    unit = {"k": KIB, "m": MIB}.get(text[-1:].lower())
    return int(text[:-1]) * unit if unit else int(text)
