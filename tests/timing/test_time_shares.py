"""Steps, shares of time and the bottleneck of real jobs, in status, ps, top and the metrics."""

import json
import os
import re
from pathlib import Path

import pytest

from bench.slowdowns import JOBS, SCRIPTS, SLOWDOWNS, is_named
from support.jobs import ACCEL, wait_for, write
from support.live import running, status_of, status_when
from support.terminal import Terminal

pytestmark = pytest.mark.torch

TWO_RANKS = ["--cpu", "--num_processes", 2]
TRIED = {
    "ddp_too_few_workers",
    "ddp_workers_restart",
    "ddp_own_loader",
    "ddp_slow_save",
    "ddp_slow_rank",
    "trainer_slow_save",
    "lightning_slow_logging",
}


def frameworks():
    return ["--python", os.environ["ACCEL_TEST_ECOSYSTEM_PYTHON"]]


@pytest.mark.parametrize(
    "slowdown", [each for each in SLOWDOWNS if each.name in TRIED], ids=lambda each: each.name
)
def test_a_slowdown_gets_its_category_ranks_and_line(accel, slowdown):
    program = [JOBS / SCRIPTS[slowdown.framework], slowdown.kind]
    with running(accel, *TWO_RANKS, *frameworks(), *program) as job:
        status = status_when(accel, job.pid, lambda status: is_named(slowdown, status))
    assert sum(status["time_share"].values()) == pytest.approx(1)
    for rank in status["ranks"]:
        shares = rank["time_share"]
        if rank["rank"] in slowdown.ranks:
            assert shares[slowdown.category] > shares["communication"]
        else:
            assert shares["communication"] > shares["data"] + shares["saving"]


FAST_LOOP = """\
import itertools, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
optimizer = torch.optim.SGD(model.parameters())
for step in itertools.count():
    model(torch.ones(1)).backward()
    optimizer.step()
    if step % 100 == 50 and dist.get_rank() == 0:
        time.sleep(2)
"""


def test_a_rare_long_wait_counts_in_a_loop_too_fast_to_time_every_step(accel):
    write("t.py", FAST_LOOP)
    with running(accel, *TWO_RANKS, "t.py") as job:
        status = status_when(accel, job.pid, lambda status: (status["step"] or 0) > 300)
    sleeper, waiter = (rank["time_share"] for rank in status["ranks"])
    assert waiter["communication"] > waiter["compute"]
    assert sleeper["compute"] > sleeper["communication"]


# Each of these loops spends most of its time in `work`, which no function's name gives away.
UNNAMED = """\
import itertools, queue, sys, threading, time, torch
def work(): time.sleep(0.1)
class Samples(torch.utils.data.IterableDataset):
    def __iter__(self):
        while True: yield work() or 1
def fill():
    for batch in torch.utils.data.DataLoader(Samples()): batches.put(batch)
model, batches, case = torch.nn.Linear(1, 1), queue.Queue(2), sys.argv[1]
optimizer = torch.optim.SGD(model.parameters())
if case == "prefetch": threading.Thread(target=fill, daemon=True).start()
for step in itertools.count():
    if case == "prefetch": batches.get()
    if case == "teacher": model.eval()
    if case in ("loss", "teacher"): work()
    model(torch.ones(1)).backward()
    optimizer.step()
    if case == "after_step": work()
    if case == "validation" and step % 5 == 0:
        model.eval()
        work()
"""


@pytest.mark.parametrize(
    ("case", "says"),
    [
        ("loss", "computing"),
        ("teacher", "computing"),
        ("after_step", "outside the model"),
        ("validation", "evaluating"),
        ("prefetch", "waits for data"),
    ],
)
def test_work_is_told_apart_by_its_place_in_the_loop(accel, case, says):
    write("t.py", UNNAMED)
    with running(accel, "--cpu", "--num_processes", 1, "t.py", case) as job:
        found = status_when(accel, job.pid, lambda status: status["bottleneck"])["bottleneck"]
    assert says in found["text"] and found["at"] == "t.py:2 in work"


# Each step of these jobs has two batches, whose losses are 2 and 4.
MODEL = """\
import itertools, time, torch
losses = itertools.cycle([2, 4])
data = [{"x": torch.tensor(1.0 * index)} for index in range(4000)]
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
    def forward(self, x):
        time.sleep(0.07)
        return {"loss": self.weight * 0 + next(losses)}
"""
LOOPS = {
    "trainer": """\
from transformers import Trainer, TrainingArguments
arguments = TrainingArguments("out", use_cpu=True, num_train_epochs=1, report_to=[],
    per_device_train_batch_size=1, gradient_accumulation_steps=2)
Trainer(Model(), arguments, train_dataset=data).train()
""",
    "lightning": """\
import lightning
class Module(lightning.LightningModule, Model):
    def training_step(self, batch): return Model.forward(self, batch)
    def configure_optimizers(self): return torch.optim.SGD(self.parameters())
trainer = lightning.Trainer(accelerator="cpu", devices=2, max_epochs=1, accumulate_grad_batches=2)
trainer.fit(Module(), torch.utils.data.DataLoader(data))
""",
    "accelerate": """\
from accelerate import Accelerator
accelerator, model = Accelerator(gradient_accumulation_steps=2), Model()
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters()))
for batch in data:
    with accelerator.accumulate(model):
        accelerator.backward(model(**batch)["loss"])
        optimizer.step()
""",
}


@pytest.mark.parametrize("framework", LOOPS)
def test_the_total_and_the_loss_need_neither_autosave_nor_the_checks(accel, framework):
    write("t.py", MODEL + LOOPS[framework])
    flags = [*TWO_RANKS, *frameworks(), "--autosave", "off", "--checks", "off"]
    with running(accel, *flags, "t.py") as job:
        status = status_when(accel, job.pid, lambda s: s["steps_per_second"] and s["step"] > 8)
    assert status["loss"] == pytest.approx(3)
    if framework == "accelerate":
        assert (status["total_steps"], status["eta_seconds"]) == (None, None)
    else:
        assert status["total_steps"] == 1000
        left = (1000 - status["step"]) / status["steps_per_second"]
        assert status["eta_seconds"] == pytest.approx(left, rel=0.3)


def test_ps_top_and_the_metrics_show_the_pace(accel):
    program = [JOBS / "hf_trainer.py", "slow_decode"]
    with running(accel, *TWO_RANKS, *frameworks(), "--log_dir", "logs", *program) as job:
        status_when(accel, job.pid, lambda s: (s["bottleneck"] or {}).get("category") == "data")
        (line,) = [each for each in accel("ps").stdout.splitlines() if f" {job.pid} " in each]
        assert re.search(r" \d+ of 20000 +[\d.]+ steps/s .*iB +data \d+% ", line)
        jobs = json.loads(accel("ps", "--json").stdout)["jobs"]
        (listed,) = [each for each in jobs if each["pid"] == job.pid]
        assert listed["time_share"]["data"] > 0 and listed["eta_seconds"] > 0

        top = Terminal([ACCEL, "top", job.pid], accel.environment())
        for words in ("of 20000", "time: data", " steps/s ", " loss ", "All ranks wait for data"):
            top.expect(words)
        top.type("q")
        assert top.finish() == 0

        file = Path("logs/latest/metrics.prom")
        wait_for(lambda: 'category="data",at="planted.py:' in file.read_text())
        names = set(re.findall(r"^accel_(\w+)\{", file.read_text(), re.M))
        assert names >= {"step", "last_step", "steps_per_second", "eta_seconds", "loss"}
        assert names >= {"time_ratio", "rank_time_ratio", "rank_worker_memory_bytes"}


HUNGRY_WORKERS = """\
import time, torch
shared = torch.ones(400 << 20, dtype=torch.uint8)
def fill(_):
    global own
    own = torch.ones(200 << 20, dtype=torch.uint8)
for _ in torch.utils.data.DataLoader(range(99), num_workers=2, worker_init_fn=fill):
    time.sleep(600)
"""


def test_memory_includes_the_workers_but_not_what_they_share_with_their_rank(accel):
    write("t.py", HUNGRY_WORKERS)
    with running(accel, "--cpu", "--num_processes", 1, "t.py") as job:
        status = status_when(
            accel, job.pid, lambda s: (s["ranks"][0]["worker_memory_bytes"] or 0) > 400 << 20
        )
    (rank,) = status["ranks"]
    assert rank["worker_memory_bytes"] < 600 << 20
    assert rank["memory_bytes"] > rank["worker_memory_bytes"] + (400 << 20)
    assert status["memory_bytes"] == rank["memory_bytes"]


A_MINUTE = """\
import sys, time, torch, torch.distributed as dist
def get_batch(): time.sleep(0.5 * dist.get_rank())
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
optimizer = torch.optim.SGD(model.parameters())
for step in range(int(sys.argv[1])):
    get_batch()
    model(torch.ones(1)).backward()
    optimizer.step()
dist.destroy_process_group()
"""


def test_only_a_long_job_ends_with_a_summary_which_its_record_keeps(accel):
    write("t.py", A_MINUTE)
    assert "the job ran for" not in accel("launch", *TWO_RANKS, "t.py", 2).stderr
    job = accel.start("launch", *TWO_RANKS, "--log_dir", "logs", "t.py", 120)
    printed = job.communicate(timeout=170)[1]
    report = json.loads(Path("logs/latest/report.json").read_text())
    first, second, third = report["summary"].split("\n")
    assert printed.endswith(f"accel: {report['summary']}\n")
    assert re.fullmatch(r"the job ran for .*, to step 120, at [\d.]+ s.*", first)
    assert re.fullmatch(r"  time: data \d+% .* peak memory of a rank: [\d.]+ MiB", second)
    assert re.match(r"  Rank 1 waits for data .* at t.py:2 in get_batch", third)
    assert report["summary"] in accel("status", report["id"]).stdout
    status = status_of(accel, report["id"])
    assert status["time_share"] == report["time_share"]
    assert status["bottleneck"]["ranks"] == [1]
