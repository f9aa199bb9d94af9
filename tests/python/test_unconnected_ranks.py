"""Tests that a job fails if, and only if, accelerate runs each rank as if it were the whole job."""

import os
from pathlib import Path

import pytest

from support.jobs import gpus, report_of, write

pytestmark = [
    pytest.mark.torch,
    pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="torch may see this GPU"),
]

START = """
import os, subprocess, sys, torch
from accelerate import Accelerator, PartialState
rank = int(os.environ.get("RANK", 0))
"""
TRAINS = """
try:
    main = Accelerator().is_main_process
except Exception:
    main = True
if main: open(f"saved{rank}", "w").close()
"""
CPU = ["--cpu", "--num_processes", 2]


def launch(accel, script, *words, code=0):
    """Runs the script on a fake machine with two GPUs, which accel sees but torch does not."""
    write("t.py", START + script)
    words = words if any("t.py" in str(each) for each in words) else [*words, "t.py"]
    return accel("launch", *words, env=gpus(2), code=code)


@pytest.mark.parametrize("words", [[], ["--preload"], ["python3", "wrapper.py", "t.py"]], ids=str)
def test_it_fails_before_a_second_rank_writes_the_main_files(accel, words):
    write("wrapper.py", "import subprocess as s, sys; exit(s.call([sys.executable, sys.argv[1]]))")
    report = report_of(launch(accel, TRAINS, *words, code=1))
    assert "the 2 ranks are unconnected copies" in report and "accelerate found no GPU" in report
    assert "pass --cpu" in report and "--checks off" in report
    assert not Path("saved1").exists()


def test_checks_off_allows_it(accel):
    launch(accel, TRAINS, "--checks", "off")
    assert Path("saved0").exists() and Path("saved1").exists()


def test_a_partial_state_that_ignores_cpu_fails_with_its_own_fix(accel):
    assert "PartialState(cpu=True)" in report_of(launch(accel, "PartialState()", *CPU, code=1))


def test_ranks_that_accelerate_connects_run(accel):
    result = launch(accel, "print(Accelerator().num_processes)", *CPU)
    assert result.stdout.split()[-2:] == ["2", "2"]


def test_one_rank_runs(accel):
    launch(accel, TRAINS, "--nproc_per_node", 1)
    assert Path("saved0").exists()


ALONE_ON_PURPOSE = """
import multiprocessing, torch.distributed as dist
def alone():
    assert Accelerator().num_processes == 1
    from accelerate.state import AcceleratorState
    AcceleratorState._reset_state(True)

child = multiprocessing.get_context("fork").Process(target=alone)
child.start()
child.join()
assert child.exitcode == 0
subprocess.check_call([sys.executable, "-c", "import accelerate; accelerate.Accelerator()"])

local_rank = os.environ.pop("LOCAL_RANK")
alone()
os.environ["LOCAL_RANK"] = local_rank

dist.init_process_group("gloo")
alone()
dist.barrier()
dist.destroy_process_group()
alone()
print("done")
"""


def test_a_process_that_may_be_alone_on_purpose_runs(accel):
    assert launch(accel, ALONE_ON_PURPOSE).stdout.count("done") == 2


def test_ranks_that_accelerate_has_connected_may_go_on_alone(accel):
    script = """
PartialState(cpu=True)._reset_state()
print("processes:", Accelerator().num_processes)
torch.distributed.barrier()
"""
    assert launch(accel, script).stdout.count("processes: 1") == 2


def test_a_watched_module_keeps_its_own_loader(accel):
    script = """
import accelerate.state as module
print(type(module.__loader__).__name__, type(module.__spec__.loader).__name__)
"""
    assert launch(accel, script).stdout.split() == ["SourceFileLoader"] * 4
