"""Fixtures for the tests that run accel as a user would."""

import os
import signal

import pytest

from support.jobs import Accel

# A script's `&` and nohup start the tests with these ignored, and accel would keep them so.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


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
    monkeypatch.setenv("HF_HOME", str(tmp_path / "huggingface"))
    monkeypatch.setenv("TPU_SKIP_MDS_QUERY", "1")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def accel():
    """Runs the accel binary, and fails the test if a process of its jobs outlives it."""
    runner = Accel()
    yield runner
    assert runner.end_survivors() == []
