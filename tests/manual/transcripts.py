"""Reads the manual's ```console blocks, and compares the output that they show with real output."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

BLOCK = re.compile(r"^```console\n(.*?)^```", re.M | re.S)
# A prompt is "$ ", or "node-1$ " for a certain machine. A backslash continues a command.
PROMPT = re.compile(r"^([\w-]*)\$ ((?:.*\\\n)*.*)\n", re.M)
JOB_ID = re.compile(r"\b[0-9a-f]{8}\b")
# Figures that differ from run to run. All others, such as ranks, lines and exit codes, must match.
VARYING = re.compile(
    "|".join(
        [
            JOB_ID.pattern,
            r"(?<=pid )\d+|(?<=node-\d )\d+|(?<=[0-9a-f]{8} )\d+",  # Pids, also in tables.
            r"(?<=batch job )\d+",
            r"(?:(?<=s step )|(?<=saved step )|(?<=at step )|(?<=from step ))\d+",  # At a stop.
            r"(?<=^step )\d+(?= |$)|[\d.]+ (?:steps/s|s/step)",  # In a status.
            r"(?<=/checkpoint-)\d+",
            r"(?:\d+ min )?[\d.,]+ ?(?:µs|ms|s|min|[KMG]i?B(?:/s)?)\b",  # Times and sizes.
            r"(?:\d+ )?[\d.,]+/s\b|[\d.]+%",  # Rates with their counts, and shares.
            r"\b\d+\.\d+(?:e-\d+)?\b|(?<=weights within )\S+",  # Losses and rounding errors.
        ]
    )
)


@dataclass
class Step:
    """One command of a page."""

    machine: str  # Empty for the machine on which the reader sits.
    command: str
    shown: str  # The output in the page, in which a line of "..." stands for any lines.
    span: tuple[int, int]  # Where `shown` is in the page's text.


def name_of(page: Path) -> str:
    return str(page.relative_to(ROOT).with_suffix("")).removeprefix("docs/")


def steps_of(text: str) -> list[Step]:
    steps = []
    for block in BLOCK.finditer(text):
        prompts = list(PROMPT.finditer(text, *block.span(1)))
        ends = [prompt.start() for prompt in prompts[1:]] + [block.end(1)]
        for prompt, end in zip(prompts, ends, strict=True):
            steps.append(Step(prompt[1], prompt[2], text[prompt.end() : end], (prompt.end(), end)))
    return steps


def comparable_lines(output: str) -> list[str]:
    lines = (VARYING.sub("#", " ".join(line.split())) for line in output.split("\n"))
    return [line for line in lines if line]


def matches(shown: str, output: str) -> bool:
    """True if the two are the same, apart from spacing, varying figures and lines left out."""
    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else re.escape(line) + "\n"
        for line in comparable_lines(shown)
    )
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in comparable_lines(output))))
