"""Fixtures for the tests that run accel as a user would."""

import os
import signal

import pytest

from support.jobs import Accel

# A script's `&` and nohup start the tests with these ignored, and accel would keep them so.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

RAN_TO_ITS_END = pytest.StashKey[bool]()


@pytest.fixture(autouse=True)
def clean_slate(tmp_path, monkeypatch):
    """Each test runs in its own folder, out of reach of the user's configs, GPUs and scheduler."""
    for name in list(os.environ):
        if name.startswith(("ACCELERATE_", "SLURM_", "OMPI_", "PET_", "TORCHELASTIC_", "OMP_")):
            monkeypatch.delenv(name)
    for name in ("ACCEL_CONFIG_FILE", "PYTHON_EXEC", "VIRTUAL_ENV", "CONDA_PREFIX", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
    if not os.environ.get("ACCEL_TEST_GPU"):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setenv("ACCEL_NVML_LIBRARY", str(tmp_path / "no-nvml.so"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    # This lies beside the test's folder, since many tests check what that holds.
    monkeypatch.setenv("XDG_STATE_HOME", f"{tmp_path}.state")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "huggingface"))
    monkeypatch.setenv("TPU_SKIP_MDS_QUERY", "1")
    monkeypatch.chdir(tmp_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield  # Raises if the test fails or skips.
    item.stash[RAN_TO_ITS_END] = True
    return result


@pytest.fixture(autouse=True)
def marked_processes(monkeypatch):
    """Marks every process that the test starts, and kills those that are left, however it ends."""
    runner = Accel()
    monkeypatch.setenv("ACCEL_TEST_MARK", runner.mark)
    yield runner
    runner.end_survivors()


@pytest.fixture
def accel(request, marked_processes):
    """Runs the accel binary, and fails the test if a process of its jobs outlives it."""
    yield marked_processes
    # A test that skipped or failed halfway had no chance to stop its jobs.
    if request.node.stash.get(RAN_TO_ITS_END, False):
        assert marked_processes.end_survivors() == []
