"""Watching a job that runs until it is stopped."""

import contextlib
import json
import subprocess

from support.jobs import wait_for

STRAGGLING = """
import os, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
assert dist.get_world_size() == int(os.environ["WORLD_SIZE"]) > 1
def read_batch(): time.sleep(0.05)
for step in range(10**9):
    if str(dist.get_rank()) == sys.argv[1]: read_batch()
    dist.all_reduce(torch.ones(8))
    print("step", step)
"""


@contextlib.contextmanager
def running(accel, *words, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    job = accel.start("launch", *words, **quiet, **options)
    try:
        yield job
    finally:
        job.terminate()
        job.wait()


def status_of(accel, *job, **options):
    return json.loads(accel("status", "--json", *job, **options).stdout)


def status_when(accel, job, condition, **options):
    """The first status of which `condition` holds, once the job has its ranks."""

    def attempt():
        result = accel("status", "--json", job, code=None, **options)
        status = json.loads(result.stdout) if result.returncode == 0 else None
        return status if status and status["ranks"] and condition(status) else None

    return wait_for(attempt, "the status")
