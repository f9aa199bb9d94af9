"""Several launchers, which meet on loopback as machines would."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

from bench.harness import Bench, Command, Job, reserved_port, time_to_last_stamp
from bench.launcher import LINEAR_SLACK
from bench.results import Comparison, Finding, Result, amount
from bench.training import PYTHON_WORKER


def meet(launcher: Callable[..., Command], machines: int, *program: object) -> float:
    """Starts a launcher with one rank for each machine. Both kinds take torchrun's flags."""
    with reserved_port() as port:
        layout = ["--nnodes", machines, "--master_addr", "127.0.0.1", "--master_port", port]
        commands = [launcher(*layout, "--node_rank", rank, *program) for rank in range(machines)]
        return time_to_last_stamp(commands, 1)


def one_rank(bench: Bench, *words: object) -> Command:
    return [bench.accel, "launch", "--cpu", "--nproc_per_node", 1, *words]


def launchers(bench: Bench) -> Iterator[Result]:
    """Up to 256 launchers meet and start a rank each."""
    few, many = 64, 256
    own = partial(one_rank, bench)
    contenders = {str(n): partial(meet, own, n, bench.probe, "stamp") for n in (few, many)}
    small, large = map(statistics.median, bench.interleave(3, contenders).values())
    yield Finding(
        "The rendezvous grows linearly with the launchers",
        f"{few} launchers: {amount(small, 's')}; {many}: {amount(large, 's')}",
        large / small <= LINEAR_SLACK * many / few,
    )


def stop(bench: Bench) -> Iterator[Result]:
    """SIGTERM comes to up to 512 launchers at once."""

    def measure(machines: int) -> float:
        with contextlib.ExitStack() as stack:
            port = stack.enter_context(reserved_port())
            layout = ["--nnodes", machines, "--master_addr", "127.0.0.1", "--master_port", port]
            jobs = [
                stack.enter_context(
                    Job(one_rank(bench, *layout, "--node_rank", rank, bench.probe, "idle"))
                )
                for rank in range(machines)
            ]
            for job in jobs:
                job.records(1)
            start = time.monotonic()
            for job in jobs:
                job.process.terminate()
            return max(job.wait(143) for job in jobs) - start

    few, many = 128, 512
    contenders = {str(n): partial(measure, n) for n in (few, many)}
    small, large = map(statistics.median, bench.interleave(3, contenders).values())
    yield Finding(
        "A stop grows linearly with the launchers",
        f"{few} launchers: {amount(small, 's')}; {many}: {amount(large, 's')}",
        large / small <= LINEAR_SLACK * many / few,
    )


def two_launchers(bench: Bench) -> Iterator[Result]:
    """From the start of two launchers to the first all-reduce between their ranks."""
    contenders = {
        "accel": partial(meet, partial(one_rank, bench), 2, bench.worker, "first"),
        "torchrun": partial(meet, partial(bench.torchrun, 1), 2, PYTHON_WORKER, "first"),
    }
    samples = bench.interleave(5, contenders)
    yield Comparison(
        "First all-reduce of C++ ranks under 2 launchers", "s", samples, {"torchrun": 3}
    )
