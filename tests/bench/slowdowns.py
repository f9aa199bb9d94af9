"""Plants slowdowns in trainings, and scores what `accel status` says of them."""

from __future__ import annotations

import contextlib
import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.checks import ENVIRONMENT
from bench.harness import HERE, Bench, Command, Job
from bench.live import status_of
from bench.results import Finding, Result
from bench.verdicts import frameworks_python

JOBS = HERE.parent / "timing" / "jobs"
SCRIPTS = {"ddp": "ddp.py", "trainer": "hf_trainer.py", "lightning": "lightning_fit.py"}
CATEGORIES = ("data", "compute", "communication", "saving")
SECONDS = 30  # From the launch to the one look at the status.
TOLERANCE = 0.05
GOAL = 19 / 20
# Runs a command in a network of its own, whose loopback link carries 100 Mbit/s.
SLOW_LINK = [
    *("unshare", "--map-root-user", "--net", "sh", "-c"),
    "ip link set lo up mtu 1500 && tc qdisc add dev lo root tbf rate 100mbit burst 32kb limit 4mb"
    ' && exec "$@"',
    "sh",
]


@dataclass(frozen=True)
class Slowdown:
    framework: str
    kind: str
    category: str
    function: str  # The function of the right line,
    code: str = "time.sleep("  # and a part of that line.
    ranks: tuple[int, ...] = (0, 1)  # Any other rank loses its time in communication.

    @property
    def name(self) -> str:
        return f"{self.framework}_{self.kind}"


def everywhere(kind: str, *rest: Any, **named: Any) -> list[Slowdown]:
    return [Slowdown(framework, kind, *rest, **named) for framework in SCRIPTS]


SLOWDOWNS = [
    *everywhere("slow_decode", "data", "decode"),
    *everywhere("too_few_workers", "data", "decode"),
    *everywhere("slow_rank", "compute", "throttle", ranks=(1,)),
    Slowdown("ddp", "slow_collate", "data", "collate", "while "),
    Slowdown("trainer", "slow_collate", "data", "collate", "while "),
    Slowdown("ddp", "one_slow_disk", "data", "decode", ranks=(1,)),
    Slowdown("ddp", "workers_restart", "data", "batches", "yield from"),
    Slowdown("ddp", "own_loader", "data", "get_batch"),
    Slowdown("ddp", "slow_save", "saving", "write_to_slow_disk", ranks=(0,)),
    Slowdown("trainer", "slow_save", "saving", "write_to_slow_disk", ranks=(0,)),
    Slowdown("lightning", "slow_save", "saving", "write_to_slow_disk"),
    Slowdown("ddp", "slow_logging", "compute", "upload_metrics"),
    Slowdown("trainer", "slow_logging", "compute", "upload_metrics"),
    Slowdown("lightning", "slow_logging", "compute", "upload_metrics", ranks=(0,)),
    Slowdown("ddp", "frequent_evaluation", "compute", "forward"),
    Slowdown("trainer", "frequent_evaluation", "compute", "forward"),
    Slowdown("ddp", "large_metric", "communication", "main", "all_reduce("),
    Slowdown("ddp", "slow_link", "communication", "main", "backward("),
    Slowdown("trainer", "slow_link", "communication", "<module>", "train("),
    Slowdown("lightning", "slow_link", "communication", "<module>", "fit("),
]
NAMES = [each.name for each in SLOWDOWNS]


def run(bench: Bench, framework: str, kind: str) -> tuple[Any, float]:
    """Returns the job's status SECONDS after its launch, and its mean step by its own clock."""
    python = bench.python if framework == "ddp" else frameworks_python()
    command: Command = bench.launch(2, "--python", python, JOBS / SCRIPTS[framework], kind)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        job = stack.enter_context(
            Job([*SLOW_LINK * (kind == "slow_link"), *command], ENVIRONMENT, cwd=folder)
        )
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.process.wait(SECONDS)
            raise job.error("ended early")
        if kind == "slow_link":  # accel's sockets belong to the network, so look from inside it.
            inside = ["nsenter", "--preserve-credentials", "--user", "--net", "--target"]
            words = [*inside, job.process.pid, bench.accel, "status", "--json"]
            status = json.loads(subprocess.run(list(map(str, words)), capture_output=True).stdout)
        else:
            status = status_of(bench, job)
        until = time.monotonic()
        steps = [float(line) for line in (folder / "steps.0").read_text().split()]
    return status, (until - steps[0]) / (len(steps) - 0.5)


def true_shares(slowdown: Slowdown, rank: int, lost: float) -> dict[str, float]:
    """The healthy job's step counts as computing. `lost` is the share that the slowdown adds."""
    shares = dict.fromkeys(CATEGORIES, 0.0)
    shares["compute"] = 1 - lost
    shares[slowdown.category if rank in slowdown.ranks else "communication"] += lost
    return shares


def source_at(place: str) -> tuple[str, str]:
    """Returns the function and the code of a place such as "ddp.py:12 in main"."""
    line, _, function = place.partition(" in ")
    file, _, number = line.partition(":")
    lines = (JOBS / file).read_text().splitlines() if (JOBS / file).is_file() else []
    return function, "".join(lines[int(number or 1) - 1 :][:1])


def is_named(slowdown: Slowdown, status: Any) -> bool:
    """True if the bottleneck has the right category, ranks and line."""
    found = status["bottleneck"] or {}
    function, code = source_at(found.get("at") or "")
    right = slowdown.category, list(slowdown.ranks), slowdown.function
    return (found.get("category"), found.get("ranks"), function) == right and slowdown.code in code


def largest_error(slowdown: Slowdown, status: Any, lost: float) -> float:
    return float(
        max(
            abs((rank["time_share"] or {}).get(name, math.inf) - share)
            for rank in status["ranks"]
            for name, share in true_shares(slowdown, rank["rank"], lost).items()
        )
    )


def slowdowns(bench: Bench) -> Iterator[Result]:
    """Whether a planted slowdown gets the right category, line and shares."""
    chosen = [each for each in SLOWDOWNS if each.name in bench.zoo.kinds]
    if not bench.zoo.kinds:
        chosen = SLOWDOWNS[:: 10 if bench.quick else 1]
    if not chosen:
        return
    healthy = {name: run(bench, name, "none") for name in {each.framework for each in chosen}}
    right, errors = 0, []
    for slowdown in chosen:
        status, step = run(bench, slowdown.framework, slowdown.kind)
        lost = 1 - healthy[slowdown.framework][1] / step
        named, error = is_named(slowdown, status), largest_error(slowdown, status, lost)
        right += named and error <= TOLERANCE
        errors.append(error)
        text = (status["bottleneck"] or {}).get("text")
        verdict = "named" if named else "MISSED"
        print(
            f"{slowdown.name} costs {lost:.0%}: {verdict}, off by {100 * error:.1f} points: {text}",
            file=sys.stderr,
        )
    yield Finding(
        "Planted slowdowns with the right category, line and shares",
        f"{right} of {len(chosen)}; the worst share is off by {100 * max(errors):.1f} points",
        right >= math.ceil(GOAL * len(chosen)),
    )
    calm = sum(
        (status["bottleneck"] or {}).get("text", "").count("of the time computing")
        for status, _ in healthy.values()
    )
    yield Finding(
        "No slowdown is named where there is none",
        f"{calm} of {len(healthy)} jobs",
        calm == len(healthy),
    )
