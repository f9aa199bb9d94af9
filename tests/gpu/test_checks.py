"""Every case of scripts/check-gpu, on the stand-in. `scripts/test --standin` runs them."""

import os
import subprocess
from pathlib import Path

import pytest

from gpu.checks import CASES
from gpu.machine import Machine, NotChecked, standin_environment
from support.jobs import ROOT

pytestmark = [pytest.mark.standin, pytest.mark.timeout(400)]

GPUS = 4
QUICK = {
    "test/python_bf16",
    "runtime/throws",
    "runtime/timeout",
    "frameworks/trainer",
    "notebook/accel",
    "notebook/accelerate",
    "preload/restart",
    "autosave/fsdp2",
    "autosave/checkpointer",
    "findings/not_finite",
    "findings/capture",
    "hangs/extra_barrier",
    "hangs/absent_after_a_ring",
    "hangs/absent_with_blocking_wait",
    "hangs/absent_from_a_new_group",
    "hangs/absent_from_a_replay",
    "failures/watchdog_finds_a_mismatch",
    "failures/watchdog_finds_an_absence",
    "failures/model_on_gpu_zero",
    "healthy/model_on_virtual_gpu_zero",
    "healthy/replays_a_graph",
    "healthy/captures_slowly",
    "healthy/captures_beside_a_collective",
    "status/rising_counts",
    "timing/hidden_data",
    "timing/slow_under_ddp",
}
assert set(CASES) >= QUICK


@pytest.fixture
def machine(monkeypatch):
    build, python = (Path(os.environ[f"ACCEL_TEST_CUDA_{name}"]) for name in ("BUILD", "PYTHON"))
    for name, value in standin_environment(build, GPUS).items():
        monkeypatch.setenv(name, value)
    packages = {"accelerate", "transformers", "pytest"}
    return Machine(build, python, GPUS, is_standin=True, packages=packages)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.quick] * (name in QUICK)) for name in CASES]
)
def test_case(machine, name):
    try:
        CASES[name](machine)
    except NotChecked as why:
        pytest.skip(str(why))


@pytest.mark.quick
def test_the_table_for_a_single_card_which_the_ranks_share(machine, monkeypatch):
    monkeypatch.setenv("FAKE_NVML_GPUS", "1")
    cases = ["nvml", "runtime/returns_1", "failures/mask_on_gpu_zero", "failures/missing_key"]
    command = [machine.python, "-m", "gpu", "--build", machine.build, *cases]
    table = subprocess.check_output(command, cwd=ROOT / "tests", text=True)
    assert "| NVML against nvidia-smi | 1 not checked | needs a real GPU |" in table
    assert "| The C++ runtime's tests, failures and hangs | 1 ok |" in table
    assert "| The rank and cause of a failure | 1 ok, 1 not checked | needs 2 GPUs |" in table
    assert "Nothing was checked on a real GPU." in table
