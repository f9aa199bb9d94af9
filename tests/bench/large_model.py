"""The memory and the checkpoints of 100M parameters under AdamW, in fp32."""

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.harness import HERE, Bench, Command, Job
from bench.results import Comparison, Finding, Result, figure
from bench.training import ONE_THREAD

Record = dict[str, float]


def program(bench: Bench) -> Path:
    return bench.worker.with_name("bench-large-model")


def worst(command: Command, ranks: int, lines: int | None = None) -> Record:
    """The largest value that any rank reports under each name."""
    with Job(command, ONE_THREAD) as job:
        job.wait(timeout=600)
        records = job.records(lines or ranks)
        if any(record["ranks"] != ranks for record in records):
            raise job.error(f"did not run on {ranks} ranks")
        return {name: max(record[name] for record in records) for name in records[0]}


def copies(records: list[Record], name: str) -> float:
    return statistics.median(record[name] / record["weights"] for record in records)


def within(work: str, value: float, goal: float, more: str = "") -> Finding:
    text = f"{figure(value, 3 if value > 1 else 2)} copies of the weights{more}"
    return Finding(f"{work} at most {goal} copies", text, value <= goal)


def step_memory(bench: Bench) -> Iterator[Result]:
    """The peak of a step with 100M parameters, sharded and not."""
    python = bench.launch(4, "--python", bench.python, HERE / "zero_worker.py")
    contenders = {
        "plain": partial(worst, [program(bench), "plain"], 1),
        "whole": partial(worst, bench.launch(2, program(bench), "step"), 2),
        "sharded": partial(worst, bench.launch(4, program(bench), "step", "sharded"), 4),
        "python": partial(worst, python, 4),
    }
    plain, whole, sharded, peer = bench.interleave(3, contenders).values()
    alone = f" (plain LibTorch in one process: {figure(copies(plain, 'peak'))})"
    yield within("A C++ step on 2 ranks peaks", copies(whole, "peak"), 5.1, alone)
    yield within("A C++ step on 4 sharded ranks peaks", copies(sharded, "peak"), 3.5)
    name = "ZeroRedundancyOptimizer"
    samples = {"accel": [r["peak"] for r in sharded], name: [r["peak"] for r in peer]}
    yield Comparison("Peak memory of a C++ step on 4 sharded ranks", "B", samples, {name: 1})


def checkpoints(bench: Bench) -> Iterator[Result]:
    """The memory and the time of a checkpoint of 100M parameters, on 2 ranks."""
    command = partial(bench.launch, 2, program(bench))
    peaks = [worst(command("checkpoint", *how), 2) for how in ([], ["sharded"])]
    for call in ("save", "resume"):
        yield within(f"C++ {call}() adds", max(copies([peak], call) for peak in peaks), 0.25)

    contenders = {
        "": partial(worst, command("time"), 2, lines=1),
        ", sharded": partial(worst, command("time", "sharded"), 2, lines=1),
    }
    peer = "write and fsync"
    goals = {"foreground": ("", 1.3), "background": (" in the background", 0.3)}
    for how, runs in bench.interleave(5, contenders).items():
        for name, (work, goal) in goals.items():
            samples = {"accel": [run[name] for run in runs], peer: [run["plain"] for run in runs]}
            yield Comparison(f"C++ save(){work}{how}", "s", samples, {peer: 1 / goal})
