"""The command line of scripts/check-gpu."""

import subprocess
import sys
from pathlib import Path

import pytest

from gpu.checks import CASES, CHECKS
from support.jobs import ROOT, write

SCRIPT = ROOT / "scripts" / "check-gpu"


def run(*words, script=SCRIPT):
    return subprocess.run([script, *words], capture_output=True, text=True)


def test_the_help_names_every_check_also_through_a_link():
    Path("link").symlink_to(SCRIPT)
    listed = run("--help", script="./link").stdout.partition("checks (default: all):\n")[2]
    assert [line.split(None, 1) for line in listed.splitlines()] == [
        [name, check.title] for name, check in CHECKS.items()
    ]


def test_checks_and_cases_are_chosen_by_name():
    def listed(*names):
        return run("--python", sys.executable, "--list", *names).stdout.split()

    assert listed() == list(CASES)
    assert listed("notebook", "hangs/frozen") == [
        "notebook/accel",
        "notebook/accelerate",
        "hangs/frozen",
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--python"], "--python needs the path of a Python"),
        (["--python", ""], "--python needs the path of a Python"),
        (["--python", "absent"], "'absent' is no program"),
        (["--python", "/"], "'/' is no program"),
        (["--python", "./text"], "'./text' is no program"),
        (["--python", "echo"], "is not Python 3.10 or later"),
        (["--python=true"], "is not Python 3.10 or later"),
        (["--python", sys.executable, "hang"], "there is no check 'hang'"),
    ],
)
def test_a_bad_argument_gets_one_clear_line(words, message):
    write("text", "")
    result = run(*words)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and message in line
