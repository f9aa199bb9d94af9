"""Tests that `accel test` passes on a sound job, and that each check catches its own fault."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.jobs import BIN, ROOT, gpus, write

pytestmark = pytest.mark.torch

NATIVE = BIN / "accel-check"
PYTHON = ROOT / "lib" / "python" / "accel_launch" / "check.py"
CHECKS = [
    "connection",
    "world size",
    "devices",
    "barrier",
    "broadcast",
    "all-gather",
    "all-reduce",
    "sharding",
    "random state",
    "precision",
    "training",
    "latency",
    "bandwidth",
]
HAS_GPU = Path("/dev/nvidiactl").exists() or Path("/dev/kfd").exists()
needs_native = pytest.mark.skipif(not NATIVE.exists(), reason="accel-check is not built")


@pytest.fixture(
    params=[
        pytest.param([NATIVE], marks=needs_native, id="native"),
        pytest.param([sys.executable, PYTHON], id="python"),
    ]
)
def worker(request):
    return request.param


def launch(accel, ranks, *command, **options):
    return accel("launch", "--cpu", "--num_processes", ranks, *command, **options)


def table(result):
    rows = re.findall(r"^(.+?) +(ok|FAILED) +(.*)$", result.stdout, re.M)
    return {check: (outcome, detail) for check, outcome, detail in rows}


def assert_fails_at(result, check, rank):
    """Asserts that the table ends at `check`, and that table and launcher both blame `rank`."""
    rows = table(result)
    assert list(rows) == CHECKS[: CHECKS.index(check) + 1], result.stdout
    assert rows[check] == ("FAILED", f"on rank {rank}")
    report = result.stderr[result.stderr.index("job failed") :]
    assert re.search(r"rank (\d+)", report)[1] == str(rank)
    assert re.search(rf"check '{check}' failed on rank {rank}: .+; .+", report), report


def kind_of(worker):
    return ["--worker", "native" if worker == [NATIVE] else "python"]


def test_a_sound_job_passes_every_check(accel, worker):
    result = accel(
        "test", *kind_of(worker), "--cpu", "--num_processes", 3, "--mixed_precision", "bf16"
    )
    rows = table(result)
    assert [(check, outcome) for check, (outcome, _) in rows.items()] == [(c, "ok") for c in CHECKS]
    assert rows["world size"][1] == "3, as asked"
    assert rows["precision"][1] == "bf16"
    assert result.stdout.endswith("All checks passed on 3 ranks.\n")


@pytest.mark.skipif(HAS_GPU, reason="there is a GPU, and this torch may not see it")
def test_a_plain_run_passes_with_no_settings(accel, worker):
    stdout = accel("test", *kind_of(worker)).stdout
    assert stdout.endswith("Pass --num_processes 2 to test it.\nAll checks passed on 1 rank.\n")


def test_ranks_meant_for_gpus_do_not_pass_on_the_cpu(accel, worker):
    hidden = ["env", "CUDA_VISIBLE_DEVICES="]
    result = accel("launch", "--multi_gpu", *hidden, *worker, env=gpus(2), code=1)
    assert "the job is set up for GPUs, but" in result.stderr


def test_one_process_of_two_is_no_success(worker):
    result = subprocess.run([*worker, "--world_size", "2"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "2 processes were asked for, but the job has 1" in result.stderr.splitlines()[-1]


def test_a_rank_that_never_comes_is_named(accel, worker):
    absent = ["sh", "-c", '[ "$RANK" = 1 ] && exec sleep 100; exec "$@"', "sh"]
    result = launch(accel, 2, *absent, *worker, "--timeout", 6, code=124)
    assert "check 'connection' timed out after 6 s: no answer from rank 1; " in result.stderr


def test_a_wrong_interface_is_named_with_its_fix(accel, worker):
    result = launch(accel, 2, "env", "GLOO_SOCKET_IFNAME=nosuch0", *worker, code=1)
    assert re.search(
        r"'connection' failed on rank \d: .*nosuch0.*GLOO_SOCKET_IFNAME", result.stderr
    )


@needs_native
@pytest.mark.parametrize("check", ["devices", *CHECKS[4:11]])
def test_each_native_check_can_fail(accel, check):
    result = launch(accel, 3, NATIVE, "--world_size", 3, "--inject", check, code=1)
    assert_fails_at(result, check, 2)


def sabotaged(fault):
    """Returns a command that runs check.py, after rank 1 has run the statement `fault`."""
    script = f"""
        import os, signal, sys, torch, torch.distributed as dist
        sys.path.insert(0, {str(PYTHON.parent)!r})
        import check
        from torch.utils.data import DistributedSampler

        def after(owner, name, spoil):
            real = getattr(owner, name)
            setattr(owner, name, lambda *args, **options: (real(*args, **options), spoil(*args))[0])

        name = check.Job.device_name
        check.Job.device_name = lambda job: "GPU-0" if job.rank == 0 else name(job)
        if os.environ["RANK"] == "1":
            {fault}
        check.main()
    """
    return [sys.executable, write("sabotaged.py", script)]


PYTHON_FAULTS = {
    "devices": "check.Job.device_name = lambda job: 'GPU-0'",
    "broadcast": "after(dist, 'broadcast', lambda tensor, source: tensor[-1].add_(1))",
    "all-gather": "after(dist, 'all_gather', lambda parts, tensor: parts.reverse())",
    "all-reduce": "after(dist, 'all_reduce', lambda tensor: tensor[70_000].add_(1))",
    "sharding": "after(DistributedSampler, '__init__', lambda s, *_: s.set_epoch(1))",
    "random state": "after(dist, 'broadcast', lambda t, _: len(t) < 9999 and t[40].add_(1))",
    "precision": "os.environ['ACCELERATE_MIXED_PRECISION'] = 'bf16'",
    "training": "check.C10dJob.step = lambda job, optimizer: None",
}


@pytest.mark.parametrize("check", PYTHON_FAULTS)
def test_each_python_check_can_fail(accel, check):
    result = launch(accel, 2, *sabotaged(PYTHON_FAULTS[check]), "--world_size", 2, code=1)
    if check == "training":  # Rank 1's wrong gradients reach rank 0's weights too.
        assert table(result)[check] == ("FAILED", "on ranks 0-1")
    else:
        assert_fails_at(result, check, 1)


def test_a_rank_that_stops_in_a_check_is_named(accel):
    script = sabotaged("after(dist, 'barrier', lambda: os.kill(os.getpid(), signal.SIGSTOP))")
    result = launch(accel, 2, *script, "--timeout", 10, code=124)
    assert table(result)["barrier"] == ("FAILED", "timed out after 10 s")
    assert "check 'barrier' timed out after 10 s: no answer from rank 1; " in result.stderr
