"""What the observer costs a Python rank, against the same job with ACCEL_OBSERVE=0."""

import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from bench.harness import HERE, ROOT, Bench, Command, Job
from bench.results import Finding, Result, amount
from bench.training import ONE_THREAD

WORKER = HERE / "observed_worker.py"
OFF = "ACCEL_OBSERVE=0"
START_GOAL = 0.030


def on_and_off(
    bench: Bench, rounds: int, measure: Callable[[Mapping[str, str]], float]
) -> dict[str, list[float]]:
    settings = {"accel": ONE_THREAD, OFF: {**ONE_THREAD, "ACCEL_OBSERVE": "0"}}
    return bench.interleave(rounds, {name: partial(measure, env) for name, env in settings.items()})


def time_to_stamp(command: Command, env: Mapping[str, str]) -> float:
    with Job(command, env) as job:
        job.wait()
        (record,) = job.records(1)
        return float(record["time"] - record["left_out"]) - job.start


def added_seconds(with_it: list[float], without: list[float]) -> tuple[float, float]:
    """The median difference within a turn, and the standard error of that median."""
    differences = [on - off for on, off in zip(with_it, without, strict=True)]
    added = statistics.median(differences)
    # For normal noise, the deviation is 1.48 median deviations, and a median's error 1.25 a mean's.
    spread = statistics.median(abs(difference - added) for difference in differences)
    return added, 1.48 * 1.25 * spread / len(differences) ** 0.5


def added_time(work: str, samples: dict[str, list[float]]) -> Finding:
    added, error = added_seconds(samples["accel"], samples[OFF])
    base = amount(statistics.median(samples[OFF]), "s")
    return Finding(
        work, f"{1e3 * added:+.1f} ± {1e3 * error:.1f} ms on {base}", added <= START_GOAL
    )


def observer_start(bench: Bench) -> Iterator[Result]:
    """The time that the observer adds to the start of a Python rank."""
    bare = Path("bare.py")
    bare.write_text("""import time; print('{"time": %f, "left_out": 0}' % time.monotonic())""")
    for work, rounds, command in (
        ("an empty script", 100, bench.launch(1, "--python", bench.python, bare)),
        ("a DDP rank's start", 20, bench.launch(2, "--python", bench.python, WORKER, "start")),
    ):
        samples = on_and_off(bench, rounds, partial(time_to_stamp, command))
        yield added_time(f"The observer adds at most 30 ms to {work}", samples)


def watched_step(bench: Bench) -> Iterator[Result]:
    """What saving, the checks and the timing together add to a step over a DataLoader."""

    def mean_step(words: Command, env: Mapping[str, str]) -> float:
        package = {"PYTHONPATH": str(ROOT / "lib/python")}
        with (
            tempfile.TemporaryDirectory() as folder,
            Job(
                bench.launch(2, "--python", bench.python, *words), {**env, **package}, cwd=folder
            ) as job,
        ):
            job.wait()
            return float(job.records(1)[0]["seconds"])

    stepping = HERE / "stepping_worker.py"
    for work, goal, rounds, words in (
        ("a 1 ms step", 0.05, 14, [stepping]),
        ("a 1 ms step with a Checkpointer", 0.05, 5, [stepping, "saved"]),
        ("a 100 ms step", 0.015, 4, [HERE / "checked_worker.py"]),
    ):
        samples = on_and_off(bench, rounds, partial(mean_step, words))
        added, error = added_seconds(samples["accel"], samples[OFF])
        off = statistics.median(samples[OFF])
        yield Finding(
            f"Saving, the checks and the timing add under {100 * goal:g}% to {work}",
            f"{added / off:+.1%} ± {error / off:.1%} on {amount(off, 's')}",
            added < goal * off,
        )
