"""Many jobs that fail, to see that every one ends as it should."""

import contextlib
import os
import random
import re
import signal
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import psutil

from bench.harness import Bench, BenchError, Job
from bench.results import Finding, Result
from bench.strain import run_trial, ssh_cluster

SIGNALS = [signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGTERM]


@dataclass
class Fault:
    kind: str
    ranks: int
    victim: int
    delay_ms: int
    value: int  # The exit code or the signal. For "kill", which of the launcher's two processes.

    @staticmethod
    def draw(seed: int) -> "Fault":
        dice = random.Random(seed)
        kind = dice.choice(["exit", "signal", "stop", "kill"])
        ranks = dice.randint(2, 16)
        values = {
            "exit": dice.randint(1, 255),
            "signal": int(dice.choice(SIGNALS)),
            "stop": int(signal.SIGSTOP),
            "kill": dice.randrange(2),
        }
        return Fault(kind, ranks, dice.randrange(ranks), dice.randrange(50), values[kind])


def marked(mark: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("ACCEL_BENCH_MARK") == mark:
                found.append(process)
    return found


def kill_launcher(job: Job, fault: Fault, mark: str) -> None:
    time.sleep(fault.delay_ms / 1000)
    front = psutil.Process(job.process.pid)
    supervisors = front.children() if fault.value else []
    (supervisors[0] if supervisors else front).kill()
    job.wait(None, timeout=30)
    # The launcher's other process needs a moment to clear up.
    deadline = time.monotonic() + 5
    while marked(mark) and time.monotonic() < deadline:
        time.sleep(0.01)


def check_report(job: Job, fault: Fault) -> None:
    job.wait(
        {"exit": fault.value, "signal": 128 + fault.value, "stop": 124}[fault.kind], timeout=30
    )
    report = job.stderr()
    if "leaked" in report:
        raise job.error("gave a worker a descriptor of its own")
    named = re.search(r"\branks? (\d+)", report)
    if not named or int(named[1]) != fault.victim:
        raise job.error(f"did not blame rank {fault.victim}")


def run_faulty_job(bench: Bench, seed: int) -> None:
    fault, mark = Fault.draw(seed), uuid.uuid4().hex
    flags = ["--quiet", *(["--hang_timeout", 0.3] if fault.kind == "stop" else [])]
    # No rank is the victim where the launcher is.
    victim = fault.ranks if fault.kind == "kill" else fault.victim
    action = "exit" if fault.kind == "exit" else "raise"
    program = [bench.probe, "fault", victim, fault.delay_ms, action, fault.value]
    with tempfile.TemporaryDirectory() as folder:
        env = {"ACCEL_BENCH_MARK": mark, "TMPDIR": folder, "XDG_RUNTIME_DIR": folder}
        with Job(bench.launch(fault.ranks, *flags, *program), env, cwd=folder) as job:
            try:
                if fault.kind == "kill":
                    kill_launcher(job, fault, mark)
                else:
                    check_report(job, fault)
            finally:
                survivors = marked(mark)
                for process in survivors:
                    with contextlib.suppress(psutil.Error):
                        process.kill()
            if survivors:
                raise job.error(f"left {len(survivors)} processes behind")
            if files := os.listdir(folder):
                raise job.error(f"left {files} behind")


def shared_files() -> set[str]:
    """Without the file that OpenMP keeps for any torch program that is running."""
    return {name for name in os.listdir("/dev/shm") if not name.startswith("__KMP_")}


def inject(bench: Bench, seed: int) -> None:
    """Other programs make files in /dev/shm too. Those of the job come back whenever it runs."""
    for _ in range(4):
        before = shared_files()
        run_faulty_job(bench, seed)
        if not (files := shared_files() - before):
            return
    raise BenchError(f"left {sorted(files)} in /dev/shm")


def count_successes(
    work: str, trials: int, trial: Callable[[int], None], what: str, at_once: int = 1
) -> Finding:
    def succeeds(seed: int) -> bool:
        try:
            trial(seed)
        except BenchError as error:
            print(f"seed {seed}: {error}", file=sys.stderr)
            return False
        return True

    with ThreadPoolExecutor(at_once) as pool:
        good = sum(pool.map(succeeds, range(trials)))
    return Finding(work, f"{good:,} of {trials:,} {what}", good == trials)


def faults(bench: Bench) -> Iterator[Result]:
    """500 seeded jobs in which a rank exits, is signalled or stops, or the launcher is killed."""
    work = "A fault gives the right rank and exit code, and leaves no process"
    yield count_successes(work, bench.repeats(500), partial(inject, bench), "jobs with a fault")


def strain(bench: Bench) -> Iterator[Result]:
    """5,000 seeded jobs that meet a signal, Ctrl-Z, a bad reader or a limit, in any phase."""
    work = "A signal or a limit gives the right exit code, and leaves no process"
    with ssh_cluster() as cluster:
        trial = partial(run_trial, bench, cluster)
        yield count_successes(work, bench.repeats(5000), trial, "disturbed jobs", at_once=12)


def restarts(bench: Bench) -> Iterator[Result]:
    """50 Gloo jobs that lose a rank after an all-reduce, and are started again."""

    def restart(seed: int) -> None:
        command = bench.launch(2, "--max_restarts", 1, bench.worker, "restart", seed % 2)
        with Job(command, {"ACCEL_SHM": "0"}) as job:
            job.wait()
            if [record["world_size"] for record in job.records(2)] != [2, 2]:
                raise job.error("did not form a job of 2 ranks")

    yield count_successes("Restarts succeed", bench.repeats(50), restart, "Gloo jobs")
