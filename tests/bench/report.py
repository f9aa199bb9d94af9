"""Results as Markdown tables, for the terminal and for the manual."""

from pathlib import Path

from bench.results import WITHOUT_PRELOAD, Comparison, Finding, Run, amount, figure

START, END = "<!-- scripts/bench --docs writes from here -->", "<!-- to here -->"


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


def headline(run: Run) -> str:
    """The README's table: Python jobs with --preload, without it, and under another launcher."""
    rows = [["", "With `--preload`", "Without", "Usual launcher"]]
    for result in run.results:
        if isinstance(result, Comparison) and WITHOUT_PRELOAD in result.peers:
            took = {name: amount(result.median(name), result.unit) for name in result.samples}
            usual = [f"{name} {took[name]}" for name in ("torchrun", "accelerate") if name in took]
            work = result.work.removesuffix(", --preload")
            rows.append([work, took["accel"], took[WITHOUT_PRELOAD], ", ".join(usual)])
    return table(rows)


def write_docs(run: Run, root: Path) -> None:
    for name, figures in (
        ("README.md", headline(run)),
        ("docs/reference/performance.md", markdown(run, with_goals=False)),
    ):
        before, start, rest = (root / name).read_text().partition(START)
        _, end, after = rest.partition(END)
        if not end:
            raise ValueError(f"{name} has lost the two comments that mark the place of its figures")
        (root / name).write_text(f"{before}{start}\n\n{figures}\n{end}{after}")
