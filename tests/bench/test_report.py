"""The arithmetic and the output of scripts/bench. The benchmarks themselves are not tests."""

import json
import shutil
from pathlib import Path

import pytest

from bench import report
from bench.harness import ROOT, Bench, BenchError, Job
from bench.results import WITHOUT_PRELOAD, Comparison, Finding, Run, amount

START = Comparison(
    "Start <8> ranks",
    "s",
    {"accel": [0.010, 0.9, 0.011], "torchrun": [2.2], "loop": [0.0022]},
    {"torchrun": 100, "loop": 1 / 3},
)
LOGS = Comparison("Logs", "B/s", {"accel": [4e8], "torchrun": [2e7]}, {"torchrun": 10})
RUN = Run("a laptop", [START, LOGS, Finding("Restarts", "49 of 50", False)])


def cells(run):
    lines = [line for line in report.markdown(run).splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def test_ratios_are_of_medians_and_above_one_when_accel_is_better():
    rows = cells(RUN)
    assert ["Start <8> ranks", "11 ms", "torchrun 2.2 s", "200×", "100×"] in rows
    assert ["", "", "loop 2.2 ms", "0.2×", "0.33×, missed"] in rows
    assert ["Logs", "400 MB/s", "torchrun 20 MB/s", "20×", "10×"] in rows
    assert ["Restarts", "49 of 50", "no"] in rows


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [(7.123e-7, "s", "0.712 µs"), (1234.5, "s", "1,230 s"), (16 << 20, "B", "16 MiB")],
)
def test_amounts(value, unit, text):
    assert amount(value, unit) == text


def test_a_run_survives_json():
    assert Run.from_json(json.loads(json.dumps(RUN.to_json()))) == RUN


def test_the_docs_get_the_figures_of_one_run_and_keep_their_prose():
    shutil.copytree(ROOT / "docs", "docs")
    shutil.copy(ROOT / "README.md", ".")
    samples = {"accel": [2], WITHOUT_PRELOAD: [8], "torchrun": [9], "imports": [1]}
    run = Run("a laptop", [Comparison("First step, --preload", "s", samples, {}), LOGS])
    report.write_docs(Run("another machine", [START]), Path())
    report.write_docs(run, Path())

    page = Path("docs/reference/performance.md").read_text()
    assert report.markdown(run, with_goals=False) in page
    assert "another machine" not in page
    assert "## Method" in page
    readme = " ".join(Path("README.md").read_text().split())
    assert "| First step | 2 s | 8 s | torchrun 9 s | <!-- to here -->" in readme
    assert "## Limits" in readme


def test_contenders_take_turns():
    order = []
    contenders = {name: lambda name=name: order.append(name) for name in "ab"}
    Bench(Path()).interleave(2, contenders, {"a": 2})
    assert "".join(order) == "aabaab"


def test_a_job_that_fails_or_skips_its_work_gives_no_figure():
    with (
        Job(["sh", "-c", "echo why >&2; exit 3"]) as job,
        pytest.raises(BenchError, match="3\nwhy"),
    ):
        job.wait()
    with Job(["echo", "{}"]) as job, pytest.raises(BenchError, match="1 lines, where 2"):
        job.records(2)
