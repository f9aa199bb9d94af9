"""The comparison behind test_guides.py must notice a wrong page."""

import pytest

from manual.transcripts import matches, steps_of

SHOWN = "...\naccel: job failed after 2.8 s: rank 1 (node-0, CPU, pid 245) exited with code 3\n"


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("...", "Traceback\nOSError", True),
        ("...\n", "", True),
        ("2.8 s", "1 min 5 s", True),
        ("pid 245", "pid  88120", True),
        ("rank 1", "rank 0", False),
        ("code 3", "code 1", False),
        ("node-0", "node-1", False),
        ("failed", "hung", False),
        ("code 3\n", "code 3\naccel: warning: more\n", False),
    ],
)
def test_only_varying_figures_and_lines_left_out_may_differ(old, new, same):
    assert matches(SHOWN, SHOWN.replace(old, new)) == same


def test_a_block_is_split_into_commands_and_their_output():
    page = "$ prose\n```console\n$ cd x\nnode-1$ echo a \\\n    b\na b\n```\n```sh\n$ no\n```\n"
    steps = steps_of(page)
    assert [(step.machine, step.command, step.shown) for step in steps] == [
        ("", "cd x", ""),
        ("node-1", "echo a \\\n    b", "a b\n"),
    ]
    assert page[slice(*steps[1].span)] == "a b\n"
