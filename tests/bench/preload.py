"""Real Python jobs, with and without --preload."""

from collections.abc import Iterator
from functools import partial

import psutil

from bench.harness import HERE, Bench, Command, Job, reserved_port, time_to_last_stamp
from bench.results import WITHOUT_PRELOAD, Comparison, Result
from bench.training import ONE_THREAD
from bench.verdicts import frameworks_python

DDP, TRAINER, LIGHTNING = (HERE / f"{name}_worker.py" for name in ("ddp", "trainer", "lightning"))
IMPORTS = """
import json, time, torch, torch._dynamo
print(json.dumps({"time": time.monotonic(), "world_size": 1}))
"""


def both_ways(bench: Bench, ranks: int, *words: object) -> dict[str, Command]:
    return {
        "accel": bench.launch(ranks, "--preload", *words),
        WITHOUT_PRELOAD: bench.launch(ranks, *words),
    }


def first_step(bench: Bench) -> Iterator[Result]:
    """From the launch of 8 DDP ranks until all have made a step of AdamW."""
    commands = both_ways(bench, 8, "--python", bench.python, DDP, "end")
    commands["torchrun"] = bench.torchrun(8, DDP, "end")
    contenders = {name: partial(time_to_last_stamp, [c], 8) for name, c in commands.items()}
    contenders["the imports alone"] = partial(
        time_to_last_stamp, [[bench.python, "-c", IMPORTS]], 1
    )
    yield Comparison(
        "First DDP step of 8 ranks, --preload",
        "s",
        bench.interleave(3, contenders),
        {"torchrun": 5, "the imports alone": 1 / 1.25},
    )


def trainer_step(bench: Bench) -> Iterator[Result]:
    """The same for 4 ranks of transformers' Trainer."""
    python = frameworks_python()
    commands = both_ways(bench, 4, "--python", python, TRAINER, "end")
    # accelerate starts several CPU ranks only through MPI, so it is told that they are GPUs.
    accelerate = [python, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 4]
    with reserved_port() as port:
        commands["accelerate"] = [*accelerate, "--main_process_port", port, TRAINER, "end"]
        contenders = {name: partial(time_to_last_stamp, [c], 4) for name, c in commands.items()}
        samples = bench.interleave(3, contenders)
    yield Comparison("First Trainer step of 4 ranks, --preload", "s", samples, {"accelerate": 2.5})


def recovery(bench: Bench) -> Iterator[Result]:
    """From the death of one of 2 ranks to the next attempt's first step, for three frameworks."""

    def measure(command: Command) -> float:
        with Job(command, ONE_THREAD) as job:
            job.wait()
            death, *steps = (float(record["time"]) for record in job.records(3))
            return max(steps) - death

    for framework, script in [("DDP", DDP), ("Trainer", TRAINER), ("Lightning", LIGHTNING)]:
        python = bench.python if script == DDP else frameworks_python()
        commands = both_ways(bench, 2, "--max_restarts", 1, "--python", python, script, "crash")
        samples = bench.interleave(5, {name: partial(measure, c) for name, c in commands.items()})
        goals = {WITHOUT_PRELOAD: 20.0} if script == DDP else {}
        yield Comparison(f"Restart of a {framework} job, --preload", "s", samples, goals)


def job_memory(bench: Bench) -> Iterator[Result]:
    """The proportional set size of 8 DDP ranks and their launcher."""

    def measure(command: Command) -> float:
        with Job(command) as job:
            job.records(8)
            launcher = psutil.Process(job.process.pid)
            processes = [launcher, *launcher.children(recursive=True)]
            return float(sum(process.memory_full_info().pss for process in processes))

    commands = both_ways(bench, 8, "--python", bench.python, DDP, "stay")
    commands["torchrun"] = bench.torchrun(8, DDP, "stay")
    samples = bench.interleave(1, {name: partial(measure, c) for name, c in commands.items()})
    yield Comparison("Memory of a DDP job of 8 ranks, --preload", "B", samples, {"torchrun": 3})
