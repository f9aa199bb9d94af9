"""Jobs that fail and restart, and are disturbed at a random moment of a random phase."""

import contextlib
import importlib
import os
import random
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from bench.harness import Bench, Command, Job, reserved_port

# What the trace says as each phase begins.
PHASES = {
    "starting": "",
    "meeting": "meeting",
    "running": " is rank ",
    "stopping": "stopping with",
    "restarting": "restart 1 of 1",
}
STOP_SIGNALS = [signal.SIGTERM, signal.SIGINT, signal.SIGHUP]
EVENTS = {"signal": 30, "kill": 20, "ctrl-z": 20, "closed": 15, "stuck": 3, "limit": 12}
LAYOUTS = {"one machine": 92, "three launchers": 5, "ssh": 3}
RANKS_CODE = 7
EXIT_TIMEOUT = 124
LONGEST = 60


@dataclass
class Trial:
    seed: int
    layout: str
    event: str
    phase: str
    delay: float
    ranks: int  # Of each launcher.
    victim: int
    target: int  # The launcher that is disturbed.
    signal: int
    limit: int

    @staticmethod
    def draw(seed: int) -> "Trial":
        dice = random.Random(seed)
        layout, event = (dice.choices(list(t), list(t.values()))[0] for t in (LAYOUTS, EVENTS))
        # The limit counts a user's processes, so the job needs a user of its own.
        if event == "limit" and (layout != "one machine" or os.geteuid() != 0):
            event = "signal"
        launchers = {"one machine": 1, "three launchers": 3, "ssh": 2}[layout]
        ranks = dice.randint(2, 8) if launchers == 1 else 2
        return Trial(
            seed,
            layout,
            event,
            phase=dice.choice(list(PHASES)),
            delay=dice.random() ** 3 * (0.03 if launchers == 1 else 0.5),
            ranks=ranks,
            victim=dice.randrange(ranks * launchers),
            target=dice.randrange(3) if launchers == 3 else 0,
            signal=signal.SIGTERM if event == "stuck" else dice.choice(STOP_SIGNALS),
            limit=dice.randint(1, 16),
        )

    def codes(self, launcher: int) -> set[int]:
        """The rank's failure may always win the race. A launcher that is gone is missed."""
        own = launcher == self.target
        stopped = {128 + self.signal, -self.signal if own else EXIT_TIMEOUT}
        return {RANKS_CODE} | {
            "signal": stopped,
            "stuck": stopped,
            "kill": {-signal.SIGKILL, 128 + signal.SIGKILL} if own else {EXIT_TIMEOUT},
            "ctrl-z": set(),
            "closed": {128 + signal.SIGPIPE},
            "limit": {1},
        }[self.event]


@contextlib.contextmanager
def ssh_cluster() -> Iterator[Any]:
    with (
        tempfile.TemporaryDirectory() as folder,
        importlib.import_module("support.ssh").open_cluster(Path(folder)) as cluster,
    ):
        yield cluster


def processes_in(folder: str) -> list[int]:
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/cwd") == folder:
                found.append(pid)
    return found


def commands(bench: Bench, trial: Trial, cluster: Any, folder: str, port: int) -> list[Command]:
    flags = ["--cpu", "--verbose", "--nproc_per_node", trial.ranks, "--max_restarts", 1]
    flags += ["--rdzv_timeout", 20, "--env", "TMPDIR"]
    output = 300_000 if trial.event == "stuck" else 1000
    program = [bench.probe, "chatter", output, "fault", trial.victim, 10, "exit", RANKS_CODE]
    launch = [bench.accel, "launch", *flags]
    if trial.layout == "three launchers":
        place = ["--nnodes", 3, "--master_addr", "127.0.0.1", "--master_port", port]
        return [[*launch, *place, "--node_rank", rank, *program] for rank in range(3)]
    if trial.layout == "ssh":
        path = f"PATH={cluster.folder}/bin:{os.environ['PATH']}"
        login = [*cluster.login.enter[:-1], folder, path]
        return [[*login, *launch, "--hosts", "node-0,node-1", *program]]
    if trial.event == "limit":
        os.chmod(folder, 0o777)
        user = ["setpriv", f"--reuid={100_000 + trial.seed}", "--inh-caps=+dac_override"]
        limit = ["prlimit", f"--nproc={trial.limit}"] * (trial.phase == "starting")
        return [[*user, "--ambient-caps=+dac_override", *limit, *launch, *program]]
    return [[*launch, *program]]


def disturb(trial: Trial, job: Job) -> None:
    process, words = job.process, PHASES[trial.phase]
    deadline = time.monotonic() + (2 if trial.event == "stuck" else LONGEST)
    while words not in job.stderr() and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.001 if trial.layout == "one machine" else 0.01)
    time.sleep(trial.delay)
    with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
        if trial.event == "closed" and process.stdout:
            process.stdout.close()
        elif process.poll() is not None:
            return
        elif trial.event in ("signal", "stuck"):
            process.send_signal(trial.signal)
        elif trial.event == "kill":
            front = psutil.Process(process.pid)
            [front, *front.children()[: trial.seed % 2]][-1].kill()
        elif trial.event == "ctrl-z":
            process.send_signal(signal.SIGTSTP)
            time.sleep(0.05)
            process.send_signal(signal.SIGCONT)
        elif trial.phase != "starting":
            for supervisor in psutil.Process(process.pid).children():
                limit = [f"--nproc={trial.limit}", f"--pid={supervisor.pid}"]
                as_user = ["setpriv", f"--reuid={100_000 + trial.seed}"]
                subprocess.run([*as_user, "prlimit", *limit], capture_output=True)


def check_end(trial: Trial, launcher: int, job: Job) -> None:
    job.wait(None, timeout=LONGEST)
    code, said = job.process.returncode, job.stderr()
    if code not in trial.codes(launcher):
        raise job.error(f"exited with {code} after {trial}")
    if code == RANKS_CODE and f": rank {trial.victim} (" not in said:
        raise job.error(f"did not blame rank {trial.victim} after {trial}")
    if code == 1 and "cannot start" not in said:
        raise job.error(f"did not say what it lacks after {trial}")


def run_trial(bench: Bench, cluster: Any, seed: int) -> None:
    trial = Trial.draw(seed)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        port = stack.enter_context(reserved_port())
        jobs = []
        for launcher, command in enumerate(commands(bench, trial, cluster, folder, port)):
            piped = trial.event in ("closed", "stuck") and launcher == trial.target
            reader = {"stdout": subprocess.PIPE} if piped else {}
            job = Job(command, {"TMPDIR": folder}, cwd=folder, process_group=0, **reader)
            jobs.append(stack.enter_context(job))
        try:
            disturb(trial, jobs[trial.target])
            for launcher, job in enumerate(jobs):
                check_end(trial, launcher, job)
            # What outlives a launcher that was killed, or lies beyond ssh, needs a moment.
            deadline = time.monotonic() + 10 * (trial.event == "kill" or trial.layout == "ssh")
            while (left := processes_in(folder)) and time.monotonic() < deadline:
                time.sleep(0.02)
            if left or os.listdir(folder):
                raise jobs[0].error(f"left {left} and {os.listdir(folder)} after {trial}")
        finally:
            for pid in processes_in(folder):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
