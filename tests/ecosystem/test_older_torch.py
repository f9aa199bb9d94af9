"""The observer under torch 2.4, which records none of Gloo's collectives, and under 2.9."""

import os

import pytest

from support.jobs import report_of, write

pytestmark = [pytest.mark.ecosystem, pytest.mark.torch]

START = """
import os, threading, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
assert dist.get_world_size() == 3
rank = dist.get_rank()
dist.barrier()
"""


@pytest.fixture(params=[0, 1], ids=["2.4", "2.9"])
def run(request, accel):
    python = os.environ["ACCEL_TEST_OLDER_TORCH"].split(":")[request.param]

    def run(script, code):
        write("t.py", START + script)
        flags = ["--quiet", "--cpu", "--num_processes", 3, "--hang_timeout", 4, "--python", python]
        return accel("launch", *flags, "t.py", code=code)

    run.records = request.param == 1
    return run


def test_a_rank_that_raises_and_lingers(run):
    script = """
if rank == 1:
    threading.Thread(target=time.sleep, args=(600,)).start()
    raise ValueError("bad batch")
dist.barrier()
"""
    report = report_of(run(script, 1))
    assert "rank 1 (" in report.splitlines()[0] and "ValueError: bad batch" in report


def test_a_rank_that_never_enters(run):
    script = """
def load(): time.sleep(600)
if rank == 2: load()
dist.all_reduce(torch.ones(5))
"""
    report = report_of(run(script, 124))
    assert "; rank 2 (" in report.splitlines()[0] and "in load" in report
    assert ("all_reduce Float[5]" in report) == run.records


def test_a_rank_in_another_collective(run):
    report = report_of(run("dist.barrier() if rank == 0 else dist.all_reduce(torch.ones(5))", 124))
    assert "; rank 0 (" in report.splitlines()[0] and "entered barrier" in report


def test_a_silent_job_that_joins_again_after_rank_0_has_left(run):
    script = """
for step in range(120):
    dist.all_reduce(torch.ones(1))
    time.sleep(0.05)
dist.destroy_process_group()
time.sleep(rank == 0)
dist.init_process_group("gloo")
pids = [None] * 3
dist.all_gather_object(pids, os.getpid())
if rank > 0:
    while os.path.exists(f"/proc/{pids[0]}"): time.sleep(0.05)
    dist.barrier(dist.new_group([1, 2], use_local_synchronization=True))
"""
    assert run(script, 0).stderr == ""
