"""What a row of the table is, and how it is printed."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from benchmarks.timings.deployment import Site
from benchmarks.timings.inputs import SIZES
from benchmarks.timings.measuring import Reading

Measure = Callable[[Site, float], Reading]  # the float is the cap, in seconds
Cell = Reading | str

# What a row's size changes. With the first two the job itself stays the same.
FIXED, BESIDE_LOG = "nothing", "the log beside it"
ITS1, ITS2, BOTH = "ITS1 class", "ITS2 class", "both classes"
CHOICES, EPISODE = "demonstrators", "one episode"


class Row(NamedTuple):
    name: str
    grows: str
    measure: Measure

    @property
    def sizes(self) -> list[str]:
        return ["small"] if self.grows == FIXED else list(SIZES)


def heading(sizes: Sequence[str]) -> str:
    names = ["Job", "What grows", *sizes, "Time grew", "Memory grew"]
    return _line(names) + "\n" + _line(["---"] * len(names))


def line(row: Row, cells: Mapping[str, Cell], cpu: bool) -> str:
    """Growth is from the papers' size to ten times that."""

    def seconds(reading: Reading) -> float:
        return reading.cpu_seconds if cpu and not reading.capped else reading.seconds

    def spell(cell: Cell) -> str:
        if isinstance(cell, str):
            return cell
        if cell.capped:
            return f"over the cap of {cell.seconds:g} s, at {cell.megabytes:,.0f} MB"
        return f"{seconds(cell):.{2 if seconds(cell) >= 0.1 else 3}f} s, {cell.megabytes:,.0f} MB"

    growth = ["", ""]
    usual, large = cells.get("papers"), cells.get("tenfold")
    if isinstance(usual, Reading) and isinstance(large, Reading) and not usual.capped:
        pairs = (seconds(large), seconds(usual)), (large.megabytes, usual.megabytes)
        growth = [
            f"{'over ' * large.capped}{after / before:.1f}x" if before else "" for after, before in pairs
        ]
    return _line([row.name, row.grows, *map(spell, cells.values()), *growth])


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
