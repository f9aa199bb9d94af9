"""Runs the examples on a pseudo-terminal, and draws its screen into docs/images."""

import html
import itertools
import os
import re
import shutil
import subprocess
import tempfile
import time

import pyte

from support.jobs import BIN, ROOT
from support.terminal import Terminal

COLUMNS, ROWS = 110, 24
CELL_WIDTH, CELL_HEIGHT, MARGIN = 8.4, 17, 16
BACKGROUND, FOREGROUND, DIM = "#1b1e24", "#e6e6e6", "#9aa0a8"
COLOURS = {"red": "#ef7b84", "green": "#98c379", "brown": "#e5c07b", "cyan": "#56b6c2"}


def screen_of(output: str, rows: int = ROWS) -> pyte.Screen:
    # pyte does not know dim text, so italics stand for it.
    output = output.replace("\x1b[2m", "\x1b[3m").replace("\x1b[22m", "\x1b[22;23m")
    screen = pyte.Screen(COLUMNS, rows)
    pyte.Stream(screen).feed(output)
    return screen


def draw_row(cells: list[pyte.screens.Char], y: float) -> list[str]:
    parts = []
    column = 0
    for style, run in itertools.groupby(cells, lambda cell: cell._replace(data="")):
        text = "".join(cell.data for cell in run)
        x, width = MARGIN + column * CELL_WIDTH, len(text) * CELL_WIDTH
        column += len(text)
        colour = COLOURS.get(style.fg, DIM if style.italics else FOREGROUND)
        if style.reverse:
            box = f'x="{x:.1f}" y="{y - 13}" width="{width:.1f}" height="{CELL_HEIGHT}"'
            parts.append(f'<rect {box} fill="{colour}"/>')
            colour = BACKGROUND
        # Each phrase gets its own place and length, so that the grid holds in any font.
        for found in re.finditer(r"\S+(?: \S+)*", text):
            start, word = found.start(), found[0]
            place = f'x="{x + start * CELL_WIDTH:.1f}" y="{y}"'
            length = f'textLength="{len(word) * CELL_WIDTH:.1f}"'
            weight = ' font-weight="bold"' * style.bold
            parts.append(
                f'<text {place} {length} fill="{colour}"{weight}>{html.escape(word)}</text>'
            )
    return parts


def draw(screen: pyte.Screen, name: str) -> None:
    """Writes the screen as an SVG file, with each run of empty rows folded into one."""
    used = [bool(line.strip()) for line in screen.display]
    rows = [row for row in range(screen.lines) if used[row] or (row and used[row - 1])]
    if not used[rows[-1]]:
        rows.pop()
    width, height = COLUMNS * CELL_WIDTH + 2 * MARGIN, len(rows) * CELL_HEIGHT + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.0f} {height}" '
        'font-size="14" font-family="ui-monospace, Menlo, Consolas, DejaVu Sans Mono, monospace">',
        f'<rect width="100%" height="100%" rx="6" fill="{BACKGROUND}"/>',
    ]
    for place, row in enumerate(rows):
        cells = [screen.buffer[row][column] for column in range(COLUMNS)]
        parts += draw_row(cells, MARGIN + 13 + place * CELL_HEIGHT)
    (ROOT / "docs/images" / name).write_text("\n".join([*parts, "</svg>\n"]))


def draw_failure() -> None:
    command = "accel launch --cpu --nproc_per_node 4 ddp.py --raise_on 1"
    terminal = Terminal(command.split(), os.environ, COLUMNS)
    terminal.expect("job failed")
    assert terminal.finish() == 1, terminal.seen
    output = terminal.seen.replace(os.getcwd(), "/home/me/accel/apps/examples")
    report = output[output.rindex("\n", 0, output.index("job failed")) + 1 :]
    draw(screen_of(f"$ {command}\r\n...\r\n{report}"), "report.svg")


def draw_top() -> None:
    command = "accel launch --cpu --nproc_per_node 4 ddp.py --steps 100000 --lag_on 2"
    with subprocess.Popen(command.split(), stdout=subprocess.DEVNULL) as job:
        try:
            time.sleep(2)
            terminal = Terminal(["accel", "top", job.pid], os.environ, COLUMNS)
            terminal.expect("rank 2 keeps arriving last", times=30)  # Lets the graphs fill.
            draw(screen_of(terminal.seen), "top.svg")
            terminal.type("q")
            terminal.finish()
        finally:
            job.terminate()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "apps/examples", folder, dirs_exist_ok=True)
        os.chdir(folder)
        os.environ.update(XDG_CONFIG_HOME=folder, XDG_STATE_HOME=folder)
        os.environ["PATH"] = f"{BIN}:{os.environ['PATH']}"
        draw_failure()
        draw_top()


if __name__ == "__main__":
    main()
