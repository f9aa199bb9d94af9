"""accelerate's own test scripts, on two CPU ranks."""

import sys

import pytest

from support.jobs import write

pytestmark = pytest.mark.torch

LAUNCH = ["launch", "--cpu", "--num_processes", 2, "--python", sys.executable]


def test_its_test_script_passes(accel):
    stdout = accel(*LAUNCH, "-m", "accelerate.test_utils.scripts.test_script").stdout
    assert "Num processes: 2" in stdout and "**Test reinstantiated state**" in stdout


def test_its_test_of_gradient_synchronization_passes(accel):
    # The test draws its data without a seed, and about 1 draw in 700 gives a gradient so close to
    # zero that rounding exceeds the test's relative tolerance.
    script = write(
        "run.py",
        """
        from functools import partial

        from accelerate import PartialState
        from accelerate.test_utils.scripts import test_sync

        state = PartialState(cpu=True)
        assert state.num_processes == 2
        test_sync.RegressionDataset = partial(test_sync.RegressionDataset, seed=state.process_index)
        test_sync.main()
        """,
    )
    assert "`no_sync` context manager with multiple forwards" in accel(*LAUNCH, script).stdout


def test_its_test_of_collectives_passes(accel):
    # A bare PartialState() ignores ACCELERATE_USE_CPU, and would be a world of one.
    script = write(
        "run.py",
        """
        from accelerate import PartialState
        from accelerate.test_utils.scripts import test_ops

        assert PartialState(cpu=True).num_processes == 2
        test_ops.main()
        """,
    )
    assert "Num processes: 2" in accel(*LAUNCH, script).stdout
