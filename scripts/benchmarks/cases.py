"""What is timed."""

from typing import NamedTuple

KIB = 1024
MIB = 1024 * KIB


class Case(NamedTuple):
    test: str  # ibring-bench's name for it
    size: int
    window: int | None = None  # None: ibring-bench's default
    label: str = ""  # in tables, if not the test's name

    @property
    def request(self) -> str:
        """As ibring-bench takes it."""
        return f"{self.test}:{self.size}" + (f" {self.window}" if self.window else "")

    def __str__(self) -> str:
        return f"{self.label or self.test} {size_text(self.size)}" + (f" x {self.window}" if self.window else "")


Timings = dict[Case, float]  # microseconds per message

SIX = [
    Case("latency", 8),
    Case("latency", 4 * KIB),
    Case("latency", 64 * KIB),
    Case("rate", 8),
    Case("reused", 4 * MIB),
    Case("fresh", 8 * MIB),
]

# What applications do, from the smallest message to a sender that computes.
TIMINGS = [
    *(Case("echo", size, label="latency") for size in (8, 128, *(n * KIB for n in (1, 4, 10, 16, 24, 64)), 4 * MIB)),
    *(Case("rate", size, label="stream") for size in (8, KIB, 16 * KIB)),
    *(Case("halo", size) for size in (2 * KIB, 32 * KIB)),
    Case("strided", 256 * KIB),
    *(Case("single", size, label="fresh") for size in (64 * KIB, MIB, 8 * MIB)),
    Case("temporary", 256 * KIB),
    Case("shared", 64 * KIB),
    Case("overlap", 4 * MIB),
]

ONE_SIDED = [Case("put", 8), Case("get", 8), Case("atomic", 8)]

# Each power of two, and 1.25 times each: a protocol that changes at the one shows at the other.
SWEEP_SIZES = sorted({size for power in range(23) for size in (1 << power, (5 << power) // 4)})
LATENCY_SWEEP = [
    *(Case("echo", size, label="latency") for size in SWEEP_SIZES),
    *(Case("single", size, label="fresh") for size in SWEEP_SIZES),
]

# These are shown as whole rounds, of so many messages.
MESSAGES_SHOWN = {"halo": 12, "temporary": 2}


def size_text(size: int) -> str:
    for unit, name in (MIB, "MiB"), (KIB, "KiB"):
        if size and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def parse_size(text: str) -> int:
    unit = {"k": KIB, "m": MIB}.get(text[-1:].lower())
    return int(text[:-1]) * unit if unit else int(text)
