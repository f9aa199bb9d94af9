"""What a benchmark finds, and its form in JSON."""

from __future__ import annotations

import statistics
from dataclasses import asdict, dataclass
from typing import Any, Literal

Unit = Literal["s", "B", "B/s"]
SCALES: dict[Unit, list[tuple[float, str]]] = {
    "s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs")],
    "B": [(1 << 20, "MiB"), (1 << 10, "KiB")],
    "B/s": [(1e9, "GB/s"), (1e6, "MB/s")],
}
WITHOUT_PRELOAD = "accel without --preload"  # The name of a peer.


@dataclass
class Comparison:
    """One piece of work, done by accel and by its peers."""

    work: str
    unit: Unit
    samples: dict[str, list[float]]
    goals: dict[str, float]  # For each peer, the least ratio that accel aims for.

    def median(self, contender: str) -> float:
        return statistics.median(self.samples[contender])

    @property
    def peers(self) -> list[str]:
        return [contender for contender in self.samples if contender != "accel"]

    def ratio(self, peer: str) -> float:
        """How many times better than the peer accel is."""
        ratio = self.median(peer) / self.median("accel")
        return 1 / ratio if self.unit == "B/s" else ratio

    def meets(self, peer: str) -> bool:
        return self.ratio(peer) >= self.goals.get(peer, 0)


@dataclass
class Finding:
    """A property of accel alone, which holds or does not."""

    work: str
    text: str
    holds: bool


Result = Comparison | Finding


@dataclass
class Run:
    machine: str
    results: list[Result]

    def to_json(self) -> dict[str, Any]:
        rows = [asdict(result) for result in self.results]
        for row, result in zip(rows, self.results, strict=True):
            if isinstance(result, Comparison):
                row["medians"] = {name: result.median(name) for name in result.samples}
                row["ratios"] = {peer: result.ratio(peer) for peer in result.peers}
        return {"machine": self.machine, "results": rows}

    @staticmethod
    def from_json(data: dict[str, Any]) -> Run:
        results: list[Result] = [
            Comparison(row["work"], row["unit"], row["samples"], row["goals"])
            if "samples" in row
            else Finding(**row)
            for row in data["results"]
        ]
        return Run(data["machine"], results)


def amount(value: float, unit: Unit) -> str:
    scales = SCALES[unit]
    scale, name = next((step for step in scales if value >= step[0]), scales[-1])
    return f"{figure(value / scale)} {name}"


def figure(value: float, digits: int = 3) -> str:
    """`digits` significant digits, and never an exponent."""
    return f"{float(f'{value:.{digits}g}'):,g}"
