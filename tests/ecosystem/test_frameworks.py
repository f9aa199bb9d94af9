"""Training frameworks on two CPU ranks. Each job asserts its world size and that it learned."""

import os
import subprocess
from pathlib import Path

import pytest

from support.jobs import ACCEL, ROOT

pytestmark = [pytest.mark.torch, pytest.mark.timeout(900)]

JOBS = Path(__file__).parent / "jobs"
TWO_RANKS = ["launch", "--cpu", "--num_processes", 2]


@pytest.fixture(autouse=True)
def python(monkeypatch, tmp_path):
    path = os.environ["ACCEL_TEST_ECOSYSTEM_PYTHON"]
    monkeypatch.setenv("PYTHON_EXEC", path)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    return path


def verdicts(result):
    return sorted(line for line in result.stdout.splitlines() if line.startswith("learned"))


BOTH_LEARNED = ["learned: rank 0 of 2", "learned: rank 1 of 2"]


@pytest.mark.parametrize(
    "job",
    [
        "transformers_trainer",
        "lightning_ddp",
        pytest.param("deepspeed_zero", marks=pytest.mark.ecosystem),
    ],
)
def test_it_trains(accel, job):
    assert verdicts(accel(*TWO_RANKS, JOBS / f"{job}.py")) == BOTH_LEARNED


@pytest.mark.ecosystem
def test_fastai_needs_cuda_under_accel_as_under_torchrun(accel, python):
    ours = accel(*TWO_RANKS, JOBS / "fastai_fit.py", code=1)
    torchrun = [python, "-m", "torch.distributed.run", "--nproc_per_node=2", "--rdzv_backend=c10d"]
    torchrun += ["--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1"]
    theirs = subprocess.run(
        [*torchrun, JOBS / "fastai_fit.py"],
        env=accel.environment({"ACCELERATE_USE_CPU": "true", "CUDA_VISIBLE_DEVICES": ""}),
        capture_output=True,
        text=True,
    )
    assert theirs.returncode == 1
    for result in (ours, theirs):
        assert "LongTensor(t).cuda()" in result.stderr


@pytest.mark.ecosystem
def test_fastai_fits_once_that_call_is_harmless(accel):
    assert verdicts(accel(*TWO_RANKS, JOBS / "fastai_fit.py", "--no-cuda")) == BOTH_LEARNED


@pytest.mark.ecosystem
def test_a_fastai_learner_made_in_a_notebook_fits(accel, python):
    cell = """if True:
        from fastai.distributed import *
        from fastai.callback.schedule import *
        from accel_launch import notebook_launcher
        from fastai_fit import fit, make_learner

        learn = make_learner()
        notebook_launcher(lambda: fit(learn, no_cuda=True), num_processes=2, cpu=True)
    """
    variables = {"PYTHONPATH": f"{ROOT / 'lib/python'}:{JOBS}", "ACCEL_LAUNCHER": str(ACCEL)}
    result = subprocess.run(
        [python, "-c", cell], env=accel.environment(variables), capture_output=True, text=True
    )
    assert verdicts(result) == BOTH_LEARNED, result.stderr
