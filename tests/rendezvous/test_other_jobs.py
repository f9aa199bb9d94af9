"""A second job at the endpoint of the first, and launchers of one job that only look different."""

import shutil
import sys
from pathlib import Path

import pytest

from support.elastic import end_well
from support.jobs import MISBEHAVE, read_until, wait_for, write
from support.network import codes, finish, free_port, needs_store

pytestmark = needs_store

SCRIPT = """
import os, time
open("ran." + os.environ["NAME"], "w").close()
while not os.path.exists("done"): time.sleep(0.02)
"""
PYTHON = [sys.executable, "-S"]


@pytest.fixture
def launcher(accel):
    """Starts one of two launchers. With no `rank`, the backend is c10d."""
    port = free_port()
    for name in ("train.py", "other.py", "copy/train.py"):
        write(name, SCRIPT)
    write("edited/train.py", SCRIPT + "print('another experiment')\n")

    def start(name, *words, rank=None, cwd=None):
        backend = ["--rdzv_backend", "c10d"] if rank is None else ["--node_rank", rank]
        layout = ["--nnodes", 2, "--rdzv_endpoint", f"127.0.0.1:{port}", *backend]
        flags = ["--cpu", "--python", sys.executable, *layout]
        return accel.start("launch", *flags, *words, env={"NAME": name}, cwd=cwd)

    return start


def await_running(*names):
    wait_for(lambda: all(Path(f"ran.{name}").exists() for name in names), "the ranks")


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (["other.py"], "different programs: train.py on"),
        ([*PYTHON, "other.py"], "but other.py on"),
        (["-m", "other"], "but other on"),
        (["edited/train.py"], "edited/train.py, whose code differs"),
        (["train.py", "--lr", "secret"], "runs train.py with other arguments"),
        (["--env", "LR=2", "train.py"], "runs train.py with other arguments, variables"),
    ],
)
def test_another_job_does_not_become_a_spare(launcher, second, words):
    first = [launcher(name, "train.py") for name in "ab"]
    await_running("a", "b")
    (stranger,) = finish([launcher("c", *second)])
    assert stranger.returncode == 2
    assert words in stranger.err
    end_well(*first)
    assert not Path("ran.c").exists()
    assert "spare" not in first[0].err


@pytest.mark.parametrize(
    ("folder", "words"), [("edited", "whose code differs"), ("copy", "working directory")]
)
def test_a_module_from_another_checkout_does_not_become_a_spare(launcher, folder, words):
    first = [launcher(name, "-m", "train") for name in "ab"]
    await_running("a", "b")
    (stranger,) = finish([launcher("c", "-m", "train", cwd=folder)])
    assert stranger.returncode == 2 and words in stranger.err
    end_well(*first)


def test_machines_must_agree_on_accumulation(launcher):
    flags = ["--gradient_accumulation_steps", 4]
    both = finish([launcher("a", *flags, "train.py", rank=0), launcher("b", "train.py", rank=1)])
    assert codes(both) == [2, 2]
    assert "gradient_accumulation_steps is 4" in both[0].err


@pytest.mark.parametrize("ranks", [(0, 1), (None, None)], ids=["static", "c10d"])
@pytest.mark.parametrize(
    "programs",
    [
        (["train.py"], ["other.py"]),
        (["train.py"], ["edited/train.py"]),
        (["env", "A=1", *PYTHON, "train.py"], ["env", "A=1", *PYTHON, "other.py"]),
        (["sh", "-c", "touch ran.a"], ["sh", "-c", "touch ran.b"]),
        (["--rdzv_id", "copied", "train.py"], ["--rdzv_id", "copied", "other.py"]),
    ],
)
def test_two_programs_do_not_form_one_world(launcher, ranks, programs):
    started = finish([launcher("ab"[n], *programs[n], rank=ranks[n]) for n in range(2)])
    assert codes(started) == [2, 2]
    assert all("the launchers run different programs" in each.err for each in started)
    assert not [*Path().glob("ran.*")]


@pytest.mark.parametrize("ranks", [(0, 1), (None, None)], ids=["static", "c10d"])
@pytest.mark.parametrize(
    "programs",
    [
        (["train.py"], ["copy/train.py"]),
        (["train.py", "--shard", 0], ["train.py", "--shard", 1]),
        (["train.py"], ["venv/python3.99", "-u", "train.py"]),
        (["--rdzv_id", "ours", "train.py"], ["--rdzv_id", "ours", "edited/train.py"]),
        (["--role", "trainer", "train.py"], ["--role", "reader", "other.py"]),
    ],
)
def test_machines_of_one_job_may_differ(launcher, ranks, programs):
    Path("venv").mkdir()
    Path("venv/python3.99").symlink_to(sys.executable)
    Path("done").touch()
    end_well(*[launcher("ab"[n], *programs[n], rank=ranks[n]) for n in range(2)])
    await_running("a", "b")


def test_each_machine_may_have_its_own_build(launcher):
    rebuilt = Path(shutil.copy(MISBEHAVE, "copy"))
    rebuilt.write_bytes(rebuilt.read_bytes() + b"built elsewhere")
    end_well(launcher("a", MISBEHAVE), launcher("b", rebuilt))


@pytest.mark.parametrize(
    ("flags", "spare"),
    [([], ["copy/train.py"]), ([], ["train.py"]), (["--rdzv_id", "ours"], ["train.py", "--own"])],
)
def test_a_spare_of_the_same_job_is_taken(launcher, flags, spare):
    started = [launcher(name, *flags, "train.py") for name in "ab"]
    await_running("a", "b")
    write("train.py", SCRIPT + "# Edited while the job runs.\n")
    started.append(launcher("c", *flags, *spare))
    read_until(started[2], "waits as a spare")
    end_well(*started)
