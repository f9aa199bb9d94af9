"""accelerate's own test scripts, unmodified, on two CPU ranks."""

import sys

import pytest

from support.jobs import write

pytestmark = pytest.mark.torch

LAUNCH = ["launch", "--cpu", "--num_processes", 2, "--python", sys.executable]


def test_its_test_script_passes(accel):
    stdout = accel(*LAUNCH, "-m", "accelerate.test_utils.scripts.test_script").stdout
    assert "Num processes: 2" in stdout and "**Test reinstantiated state**" in stdout


@pytest.mark.parametrize(
    ("name", "proof"),
    [
        ("test_sync", "Test Distributed `no_sync` context manager with multiple forwards"),
        ("test_ops", "Num processes: 2"),
    ],
)
def test_its_other_scripts_pass(accel, name, proof):
    # A bare PartialState() ignores ACCELERATE_USE_CPU, and would be a world of one.
    script = write(
        "run.py",
        f"""
        from accelerate import PartialState
        from accelerate.test_utils.scripts import {name}

        assert PartialState(cpu=True).num_processes == 2
        {name}.main()
        """,
    )
    assert proof in accel(*LAUNCH, script).stdout
