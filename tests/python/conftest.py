"""The `kernel` fixture, which runs code as a notebook does: as __main__ of its own interpreter."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.jobs import ACCEL, ROOT, write

PRELUDE = """\
import os, sys, time
from accel_launch import LaunchError, notebook_launcher

def rank():
    return int(os.environ["RANK"])

def failure(*args, expected=LaunchError, **options):
    try:
        notebook_launcher(*args, **options)
    except expected as error:
        return error
    raise AssertionError("it did not fail")

"""


class Kernel:
    def __init__(self, accel, temporary):
        self.temporary = temporary
        self.environment = accel.environment(
            {
                "PYTHONPATH": str(ROOT / "lib/python"),
                "ACCEL_LAUNCHER": str(ACCEL),
                "TMPDIR": str(temporary),
            }
        )

    def start(self, cell, name="cell.py", python=sys.executable, env=None):
        Path(name).write_text(PRELUDE + Path(write(name, cell)).read_text())
        return subprocess.Popen(
            [python, name],
            env={**self.environment, **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __call__(self, cell, **options):
        """Runs `cell`, which makes its own assertions, and returns its stdout and stderr."""
        process = self.start(cell, **options)
        stdout, stderr = process.communicate()
        assert process.returncode == 0, stdout + stderr
        assert not list(self.temporary.glob("accel-notebook-*"))
        return stdout, stderr


@pytest.fixture
def kernel(accel, tmp_path):
    (tmp_path / "tmp").mkdir()
    return Kernel(accel, tmp_path / "tmp")
