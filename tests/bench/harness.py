"""Starting jobs, timing them, and taking turns between contenders."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from bench import peers

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PATIENCE = 120.0

Command = Sequence[object]
T = TypeVar("T")


class BenchError(Exception):
    """A job did not do the work that was to be measured."""


def nameless_file() -> int:
    """Appended to, so that ranks that share it do not overwrite one another."""
    with tempfile.NamedTemporaryFile() as file:
        return os.open(file.name, os.O_WRONLY | os.O_APPEND)


class Job:
    """A running command. Its output goes to files, so that no reader competes for a core."""

    def __init__(self, command: Command, env: Mapping[str, str] | None = None, **options: Any):
        self.command = [str(word) for word in command]
        self.out, self.err = nameless_file(), nameless_file()
        streams = {"stdin": subprocess.DEVNULL, "stdout": self.out, "stderr": self.err}
        environment = {**os.environ, **(env or {})}
        self.start = time.monotonic()
        self.process = subprocess.Popen(self.command, env=environment, **(streams | options))

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        self.process.kill()
        os.close(self.out)
        os.close(self.err)

    def wait(self, code: int | None = 0, timeout: float = PATIENCE) -> float:
        """The time at which it ended. Given a timeout, `Popen.wait` would poll, and so be late."""
        deadline = time.monotonic() + timeout
        alarm = threading.Timer(timeout, self.process.kill)
        alarm.daemon = True
        alarm.start()
        self.process.wait()
        end = time.monotonic()
        alarm.cancel()
        if end >= deadline:
            raise self.error(f"was still running after {timeout:g} s")
        if code not in (self.process.returncode, None):
            raise self.error(f"exited with {self.process.returncode}")
        return end

    def error(self, problem: str) -> BenchError:
        return BenchError(f"`{shlex.join(self.command)}` {problem}\n{self.stderr()[-2000:]}")

    def stdout(self) -> str:
        return Path(f"/proc/self/fd/{self.out}").read_text()

    def stderr(self) -> str:
        return Path(f"/proc/self/fd/{self.err}").read_text()

    def records(self, count: int) -> list[Any]:
        """The lines of JSON that its workers have printed, once there are `count`."""
        while (running := self.process.poll() is None) and self.stdout().count("\n") < count:
            if time.monotonic() > self.start + PATIENCE:
                break
            time.sleep(0.02)
        lines = self.stdout().splitlines()
        if len(lines) != count:
            state = "has printed" if running else "ended after"
            raise self.error(f"{state} {len(lines)} lines, where {count} were due")
        return [json.loads(line) for line in lines]


def duration(command: Command) -> float:
    with Job(command) as job:
        return job.wait() - job.start


def time_to_last_stamp(commands: Sequence[Command], ranks_each: int) -> float:
    """From the start of the first command to the latest time that a rank of any has printed."""
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(Job(command)) for command in commands]
        for job in jobs:
            job.wait()
        records = [record for job in jobs for record in job.records(ranks_each)]
        if any(record["world_size"] != len(records) for record in records):
            raise jobs[0].error(f"did not form one job of {len(records)} ranks")
        return float(max(record["time"] for record in records)) - jobs[0].start


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """Bound but not listening: a server can still take it, and nothing gets it by chance."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@dataclass(frozen=True)
class ZooOptions:
    kinds: Sequence[str] = ()  # Empty for all.
    seed: int = 0
    peers: bool = True
    ft_launcher: Path | None = None
    preload: bool = False
    jobs: int = 1
    record: bool = False  # True to store the evidence of each case in which accel is right.
    hang_timeout: int = 3  # The jobs' own pauses and timeouts grow with it.


@dataclass
class Bench:
    """What every benchmark is given: the programs, and how long to go on."""

    build: Path
    python: Path = Path(sys.executable)
    quick: bool = False
    zoo: ZooOptions = field(default_factory=ZooOptions)

    @property
    def accel(self) -> Path:
        return self.build / "bin" / "accel"

    @property
    def probe(self) -> Path:
        return self.build / "tests" / "bin" / "bench-probe"

    @property
    def worker(self) -> Path:
        return self.build / "tests" / "bin" / "bench-worker"

    def launch(self, ranks: int, *words: object, cpu: bool = True) -> Command:
        device = ["--cpu"] if cpu else []
        return [self.accel, "launch", *device, "--num_processes", ranks, *words]

    def torchrun(self, ranks: int, *words: object) -> Command:
        return [self.python.with_name("torchrun"), "--nproc_per_node", ranks, *words]

    @cached_property
    def open_mpi(self) -> peers.OpenMpi | None:
        return peers.find_open_mpi()

    def repeats(self, full: int) -> int:
        return max(1, full // 10) if self.quick else full

    def interleave(
        self, rounds: int, contenders: Mapping[str, Callable[[], T]], extra: Mapping[str, int] = {}
    ) -> dict[str, list[T]]:
        """Contenders take turns, so that a drift in the machine's speed falls on all alike.

        Those named in `extra` are quick, and run that many times a turn.
        """
        samples: dict[str, list[T]] = {name: [] for name in contenders}
        for _ in range(self.repeats(rounds)):
            for name, measure in contenders.items():
                samples[name] += [measure() for _ in range(extra.get(name, 1))]
        return samples
