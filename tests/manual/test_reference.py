"""Tests that the reference lists every JSON field, metric and environment variable."""

import json
import re
from pathlib import Path

from support.jobs import MISBEHAVE, ROOT, gpus, ranks_ready, write
from support.live import running, status_when
from support.records import events_of, job_ids

REFERENCE = ROOT / "docs/reference"
TWO_RANKS = ["--cpu", "--num_processes", 2]
# The keys of these objects are data, such as the names of variables, and not fields.
MAPS = {"env", "variables", "settings", "layout", "packages"}


def fields_of(value):
    """Returns the name of every field in a JSON value, at any depth."""
    if isinstance(value, list):
        return {field for item in value for field in fields_of(item)}
    if not isinstance(value, dict):
        return set()
    parts = [
        [*part.values()] if key in MAPS and isinstance(part, dict) else part
        for key, part in value.items()
    ]
    return {*value, *fields_of(parts)}


def listed_under(*headings):
    """Returns the names in the first column of the tables in these sections of json.md."""
    parts = re.split(r"^## (.*)", (REFERENCE / "json.md").read_text(), flags=re.M)
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    cells = re.findall(r"^\| (`.*?) \|", "".join(sections[each] for each in headings), re.M)
    return set(re.findall(r"\w+", " ".join(cells)))


def listed_variables():
    pages = [(REFERENCE / name).read_text() for name in ("environment.md", "settings.md")]
    return set(re.findall(r"\w+", " ".join(pages)))


def json_of(accel, *words, **options):
    return json.loads(accel(*words, "--json", **options).stdout)


def test_the_fields_of_a_running_job(accel):
    with running(accel, *TWO_RANKS, MISBEHAVE, "touch=ready{}", "sleep") as job:
        ranks_ready(2)
        status = status_when(accel, job.pid, lambda status: status["state"] == "running")
        jobs, stacks = json_of(accel, "ps"), json_of(accel, "stacks", job.pid)
    assert fields_of(jobs) - listed_under("accel ps") == set()
    assert fields_of(status) - listed_under("accel ps", "accel status") == set()
    # This worker gives no frames. The next test checks their fields.
    assert fields_of(stacks) - listed_under("accel stacks") == set()


def test_the_fields_and_metrics_that_a_failed_job_leaves(accel):
    script = write("fail.py", "raise ValueError('the batch is empty')")
    accel("launch", *TWO_RANKS, "--max_restarts", 1, "--log_dir", "logs", script, code=1)
    report = json.loads(Path("logs/latest/report.json").read_text())
    assert report["cause"]["frames"]
    assert fields_of(report) - listed_under("report.json") == set()

    [job] = job_ids()
    events = events_of(job)
    names = fields_of(events) | {event["type"] for event in events}
    assert names - listed_under("The job record", "report.json") == set()

    metrics = re.findall(r"^# TYPE (\w+)", Path("logs/latest/metrics.prom").read_text(), re.M)
    assert set(metrics) == listed_under("Metrics")


def test_the_fields_of_dry_runs(accel):
    here = accel.plan(*TWO_RANKS, "--enable_cpu_affinity", MISBEHAVE)
    elsewhere = accel.plan("--hosts", "node-a,node-b", MISBEHAVE)
    assert fields_of([here, elsewhere]) - listed_under("Dry runs") == set()


def test_the_fields_of_env_and_config_show(accel):
    report = json_of(accel, "env", env={**gpus(2), "PET_NNODES": "2"})
    assert fields_of(report) - listed_under("accel env", "accel config show") == set()
    assert fields_of(json_of(accel, "config", "show")) - listed_under("accel config show") == set()


def test_the_variables_that_a_rank_gets(accel):
    flags = ["--use_fsdp", "--mixed_precision", "fp8", "--virtual_local_rank", "--debug"]
    printed = accel("launch", "--num_processes", 1, *flags, "env", "-0", env=gpus(1)).stdout
    names = {entry.partition("=")[0] for entry in printed.split("\0") if entry}
    assert "RANK" in names
    assert names - set(accel.environment(gpus(1))) - listed_variables() == set()


# A string is taken for a variable if it looks like SOME_NAME, or if it is used on the environment.
LOOKS_LIKE_VARIABLE = r'"([A-Z][A-Z0-9]*(?:_[A-Za-z0-9]+)+)"'
USED_AS_VARIABLE = r'(?:env|variables?[(\[]|lookup|set_default|inherits)[^"\n]*"([A-Z]{3,})"'
NOT_VARIABLES = {"F8_E4M3", "F8_E5M2", "PRETTY_NAME"}
# The examples are users' scripts, and gpu_waits.py names Python's opcodes.
NOT_SCANNED = re.compile(r"^apps/examples/|/gpu_waits\.py$")


def test_the_variables_that_the_source_names():
    named = set()
    for path in [*(ROOT / "lib").rglob("*"), *(ROOT / "apps").rglob("*")]:
        name = str(path.relative_to(ROOT))
        if path.suffix in (".cpp", ".hpp", ".py") and not NOT_SCANNED.search(name):
            for pattern in (LOOKS_LIKE_VARIABLE, USED_AS_VARIABLE):
                named.update(re.findall(pattern, path.read_text()))
    assert {"ACCEL_OBSERVE", "TMPDIR"} <= named
    assert named - NOT_VARIABLES - listed_variables() == set()
