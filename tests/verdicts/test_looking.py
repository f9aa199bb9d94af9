"""Looking at a job never changes it: every healthy job of the zoo, watched and unobserved."""

import dataclasses
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from bench import verdicts
from bench.harness import Bench, ZooOptions
from bench.zoo import HEALTHY, Case
from support.jobs import BUILD, PRELOAD

BENCH = Bench(BUILD, zoo=ZooOptions(preload=bool(PRELOAD)))
SEED = 0
# These jobs use the store that the observer hosts, or the terminal that it gives to pdb. They are
# compared with a run that has the observer, and at which nobody looks.
NEED_THE_OBSERVER = {"rank_zero_leaves", "second_init", "debugger_prompt"}
# What differs between any two runs: times, rates and addresses. Python's dump of a crash also lists
# the observer's thread, as it does every other.
INCIDENTAL = re.compile(
    r"Thread 0x.*\n(  File .*\n)*  File .*_accel_observer.*\n\n"
    r"|\d\d:\d\d[\d:.,]*|[\d.]+(s|it/s|s/it)\b|0x[0-9a-f]+|_(runtime|per_second)': \S+"
)


def run(kind, beside=lambda _: None, **changes):
    case = Case.draw(dataclasses.replace(kind, worlds=kind.worlds[:1], **changes), SEED)
    outcome = verdicts.run(case, partial(verdicts.accel, BENCH), beside=beside)
    assert (outcome.codes, outcome.ranks_done) == ([0] * case.launchers, case.world), outcome.output
    assert len(outcome.written) == 3 * case.world
    return {
        name: text if name.startswith("done") else INCIDENTAL.sub("", text)
        for name, text in outcome.written.items()
    }


@pytest.fixture(autouse=True)
def timeless_progress_bars(monkeypatch):
    """By default the clock decides when tqdm draws a bar, and how wide the bar's line is."""
    monkeypatch.setenv("TQDM_MININTERVAL", "0")
    monkeypatch.setenv("TQDM_MINITERS", "1")
    monkeypatch.setenv("TQDM_BAR_FORMAT", "{desc} {n}/{total}")


def parameter(kind):
    marks = [pytest.mark.ecosystem] * (kind.framework == "trainer")
    return pytest.param(kind, id=kind.name, marks=marks)


@pytest.mark.torch
@pytest.mark.timeout(400)
@pytest.mark.parametrize("kind", [parameter(kind) for kind in HEALTHY])
def test_a_watched_job_writes_what_an_unobserved_one_does(kind):
    observe = {"ACCEL_OBSERVE": str(int(kind.name in NEED_THE_OBSERVER))}
    looks = []
    with ThreadPoolExecutor(5) as pool:

        def look_at(job):
            looks.extend(
                pool.submit(verdicts.look_without_pause, BENCH, each, job)
                for each in ("status", "stacks")
            )

        alone = pool.submit(run, kind, env=observe, flags=("--hang_warning", 0))
        watched = run(kind, look_at, flags=("--hang_warning", 0.05))
    assert watched == alone.result()
    assert looks and all(each.result() > 0 for each in looks)
