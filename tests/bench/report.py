"""Results as Markdown tables and as a chart."""

import html
import math
import re
from pathlib import Path

from bench.results import Comparison, Finding, Run, amount, figure

GENERATED = re.compile(
    r"(<!-- scripts/bench --docs writes from here -->\n).*(<!-- to here -->)", re.S
)


def table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * width for width in widths]
    lines = (" | ".join(map(str.ljust, row, widths)) for row in [rows[0], rule, *rows[1:]])
    return "".join(f"| {line} |\n" for line in lines)


def comparison_rows(result: Comparison) -> list[list[str]]:
    own = [result.work, amount(result.median("accel"), result.unit)]
    rows: list[list[str]] = []
    for peer in result.peers:
        goal = f"{figure(result.goals[peer], 2)}×" if peer in result.goals else ""
        rows.append(
            [
                *(["", ""] if rows else own),
                f"{peer} {amount(result.median(peer), result.unit)}",
                f"{figure(result.ratio(peer))}×",
                goal if result.meets(peer) else f"{goal}, missed",
            ]
        )
    return rows or [[*own, "", "", ""]]


def markdown(run: Run, with_goals: bool = True) -> str:
    """The goals are for whoever works on accel. The manual states what was measured."""
    columns = None if with_goals else -1
    compared = [row for r in run.results if isinstance(r, Comparison) for row in comparison_rows(r)]
    found = [
        [r.work, r.text, "yes" if r.holds else "no"] for r in run.results if isinstance(r, Finding)
    ]
    parts = []
    if compared:
        parts.append(
            table(
                [row[:columns] for row in [["Work", "accel", "Peer", "Ratio", "Goal"], *compared]]
            )
        )
    if found:
        parts.append(table([["Property", "Measured", "Holds"], *found]))
    return "\n".join([*parts, f"Measured on {run.machine}.\n"])


def chart(run: Run) -> str:
    """A bar for each ratio, on a logarithmic axis that starts from parity."""
    bars = [
        (f"{result.work}: {peer}", result.ratio(peer))
        for result in run.results
        if isinstance(result, Comparison)
        for peer in result.peers
    ]
    ratios = [1.0, *(ratio for _, ratio in bars)]
    low, high = math.log10(min(ratios)), math.log10(max(*ratios, 10))
    width, left, right, top, pitch = 900, 430, 60, 44, 22
    bottom = top + pitch * len(bars)

    def x(ratio: float) -> float:
        return round(left + (math.log10(ratio) - low) / (high - low) * (width - left - right), 1)

    def text(at: float, y: float, words: str, anchor: str) -> str:
        return f'<text x="{at}" y="{y}" text-anchor="{anchor}">{html.escape(words)}</text>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 32}" '
        'font-family="sans-serif" font-size="13" fill="#24292f">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(width / 2, 24, "How many times better accel is than each peer (log scale)", "middle"),
    ]
    for power in range(math.ceil(low), math.floor(high) + 1):
        at = x(10**power)
        parts.append(f'<path d="M{at} {top - 4}V{bottom}" stroke="#d0d7de"/>')
        parts.append(text(at, bottom + 18, f"{figure(10**power)}×", "middle"))
    for index, (label, ratio) in enumerate(bars):
        y = top + pitch * index
        start, end = sorted((x(1), x(ratio)))
        colour = "#0969da" if ratio >= 1 else "#8c959f"
        parts.append(text(left - 10, y + 13, label, "end"))
        parts.append(f'<path d="M{start} {y + 8}H{end}" stroke="{colour}" stroke-width="15"/>')
        parts.append(text(end + 5, y + 13, f"{figure(ratio)}×", "start"))
    return "\n".join([*parts, "</svg>\n"])


def write_docs(run: Run, page: Path) -> None:
    text, count = GENERATED.subn(
        lambda m: f"{m[1]}\n{markdown(run, with_goals=False)}\n{m[2]}", page.read_text()
    )
    if count != 1:
        raise ValueError(f"{page} has lost the two comments that mark the place of its tables")
    page.write_text(text)
    page.with_suffix(".svg").write_text(chart(run))
