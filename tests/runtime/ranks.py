"""Helpers that start the runtime's test programs: on the CPU, or on GPUs with ACCEL_TEST_GPU."""

import os
import re
import socket
from pathlib import Path

import psutil
import pytest

from support.jobs import BIN, TEST_BIN

ON_GPU = bool(os.environ.get("ACCEL_TEST_GPU"))
TRAIN = BIN / "train"
FINETUNE = BIN / "finetune"
SUITE = TEST_BIN / "runtime_test"
WORKER = TEST_BIN / "runtime_worker"
OBSERVED = TEST_BIN / "observed_worker"


def needs(program):
    """Returns the pytest marks for a file whose tests run `program`."""
    missing = pytest.mark.skipif(not program.exists(), reason=f"{program.name} is not built")
    return [pytest.mark.torch, missing]


def on(ranks):
    """Returns the first arguments of accel for a job with this many ranks."""
    return ["launch", "--oversubscribe" if ON_GPU else "--cpu", "--num_processes", ranks]


def by_hand(rank, world_size, port):
    """Returns the variables for a rank that is started without a launcher."""
    return {
        "RANK": str(rank),
        "WORLD_SIZE": str(world_size),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
    }


def reserve_port():
    """Returns a socket that reserves a port, on which rank 0 can still listen."""
    reserved = socket.socket()
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    return reserved


def read_pids(job, ranks):
    """Reads the job's output until that many ranks have printed their pid."""
    pids = []
    while len(pids) < ranks:
        line = job.stdout.readline()
        assert line, job.communicate()[1]
        pids += map(int, re.findall(r"^pid (\d+)", line))
    return pids


def place_of(mark):
    """Returns FILE:LINE of the line of observed_worker.cpp that ends in the comment `mark`."""
    source = Path(__file__).with_name("observed_worker.cpp")
    lines = enumerate(source.read_text().splitlines(), 1)
    [number] = [number for number, line in lines if line.endswith(f"// {mark}")]
    return f"{source.name}:{number}"


def losses(stdout):
    """Returns the loss of each update that `finetune` printed."""
    return {int(n): float(loss) for n, loss in re.findall(r"update (\d+): loss (\S+)", stdout)}


def kill_a_rank_after(job, words):
    """Kills rank 1 once the job has printed `words`. Returns the job's output after success."""
    seen = job.stdout.readline()
    below = psutil.Process(job.pid).children(recursive=True)
    (victim,) = [p for p in below if p.name() != "accel" and p.environ().get("RANK") == "1"]
    while words not in seen:
        line = job.stdout.readline()
        assert line, job.communicate()[1]
        seen += line
    victim.kill()
    seen += job.stdout.read()
    assert job.wait() == 0, job.stderr.read()
    return seen
