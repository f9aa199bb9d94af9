"""Tests what counts as progress, and how accel explains a job that makes none."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.jobs import MISBEHAVE, read_until, report_of, write
from support.network import free_port

JOIN = """
import ctypes, os, pathlib, sys, threading, time
import torch, torch.distributed as dist
dist.init_process_group("gloo")
assert dist.get_world_size() == int(os.environ["WORLD_SIZE"]) > 1
rank = dist.get_rank()
dist.barrier()
"""
CHATTER = """
import os, queue, subprocess, sys, threading, time
def chatter():
    while True:
        print("memory is fine", flush=True)
        time.sleep(0.05)
threading.Thread(target=chatter, daemon=True).start()
"""


def cpu(ranks, *flags):
    return ["launch", "--cpu", "--num_processes", ranks, *flags]


def test_a_stopped_rank_is_named_in_a_hang(accel):
    result = accel(
        "launch",
        "--num_processes",
        3,
        "--hang_timeout",
        2,
        MISBEHAVE,
        "say=up",
        f"1:raise={signal.SIGSTOP:d}",
        "sleep",
        code=124,
    )
    assert "; rank 1 (" in report_of(result) and "is stopped" in report_of(result)


def test_heartbeats_show_who_is_behind(accel):
    actions = ("beat=5", "0:enter=barrier", "1:enter=barrier", "sleep")
    report = report_of(
        accel("launch", "--num_processes", 3, "--hang_timeout", 2, MISBEHAVE, *actions, code=124)
    )
    assert "; rank 2 (" in report and "never entered barrier" in report
    assert "ranks 0-1   at step 5, in barrier (number 6 of the default group)" in report


@pytest.mark.parametrize("actions", [["beat=300"], ["0:say=tick", "sleep=0.1"] * 30])
def test_progress_keeps_a_job_alive(accel, actions):
    assert (
        "hung"
        not in accel(
            "launch", "--num_processes", 2, "--hang_timeout", 2, MISBEHAVE, *actions
        ).stderr
    )


@pytest.mark.parametrize(
    "stuck",
    [
        "threading.Event().wait()",
        "while not os.path.exists('never'): time.sleep(0.02)",
        "subprocess.run(['sleep', '600'])",
        "subprocess.run(['sleep', '600'], timeout=600)",
    ],
)
def test_a_logging_thread_is_no_progress(accel, stuck):
    write("t.py", CHATTER + stuck)
    report = report_of(accel(*cpu(2, "--hang_timeout", 1), "t.py", code=124))
    assert "t.py:7 in <module>" in report
    assert "rank" not in report.splitlines()[0]


@pytest.mark.skipif(sys.version_info < (3, 13), reason="a function's variables cannot be read")
def test_a_logging_thread_that_is_no_daemon_is_no_progress_either(accel):
    write("t.py", CHATTER.replace(", daemon=True", "") + "threading.Event().wait()")
    flags = ["--hang_timeout", 1, "--shutdown_timeout", 1, "--python", sys.executable]
    assert "t.py:7 in <module>" in report_of(accel("launch", *flags, "t.py", code=124))


@pytest.mark.parametrize(
    "work",
    [
        "for step in range(1000, 1060): time.sleep(0.1)",
        "for step in range(60): print(step); threading.Event().wait(0.1)",
        "subprocess.run('for i in $(seq 60); do echo $i; sleep 0.1; done', shell=True)",
        "import slow",
        "from concurrent.futures import ThreadPoolExecutor as Pool\n"
        "list(Pool(1).map(lambda n: (print(n), time.sleep(0.1)), range(60)))",
        "def train(end=time.time() + 6):\n    while time.time() < end: pass\n"
        "thread = threading.Thread(target=train); thread.start(); thread.join()",
        "done = threading.Event()\n"
        "def train():\n    for step in range(12): print(step); time.sleep(0.5)\n    done.set()\n"
        "threading.Thread(target=train).start(); done.wait()",
    ],
    ids=["counting", "printing", "child", "import", "pool", "thread", "thread and event"],
)
def test_odd_ways_to_work(accel, work):
    write("slow.py", "import ctypes, time; time.sleep(3); ctypes.PyDLL(None).sleep(3)")
    write("t.py", CHATTER + work)
    accel("launch", "--hang_timeout", 2, "t.py")


def test_a_debugger_may_wait_for_ever(accel):
    write("t.py", "print('up'); breakpoint(); print('went on')")
    job = accel.start("launch", "--hang_timeout", 1, "t.py", stdin=subprocess.PIPE)
    with pytest.raises(subprocess.TimeoutExpired):
        job.wait(4)
    assert "went on" in job.communicate("c\n")[0]
    assert job.returncode == 0


HOLDS_THE_GIL = """
import ctypes, signal, sys
for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGABRT}:
    signal.signal(number, lambda number, _: sys.exit(f"got signal {number}"))
def hold(seconds):
    print("slept", seconds - ctypes.PyDLL(None).sleep(seconds), "s")
print("up")
hold(int(sys.argv[1]))
"""


def test_a_rank_that_holds_the_gil_gets_no_signal_from_a_warning(accel):
    write("t.py", HOLDS_THE_GIL)
    result = accel("launch", "--hang_warning", 0.5, "t.py", 8)
    assert result.stdout == "up\nslept 8 s\n"
    assert result.stderr.count("job may be hung") == 1
    assert "no stack can be taken safely" in result.stderr


def test_a_rank_that_holds_the_gil_gives_its_stack_when_it_is_ended(accel):
    write("t.py", "import ctypes\ndef hold(): ctypes.PyDLL(None).sleep(600)\nhold()")
    assert "t.py:2 in hold" in report_of(accel("launch", "--hang_timeout", 1, "t.py", code=124))


def test_a_warning_can_be_turned_off(accel):
    flags = ["--hang_warning", 0, "--hang_timeout", 0.5]
    assert "may be hung" not in accel("launch", *flags, MISBEHAVE, "sleep", code=124).stderr


@pytest.mark.torch
def test_every_machine_explains_a_stall_and_the_job_runs_on(accel):
    script = """
if rank == 1:
    pathlib.Path("stuck").touch()
    while not os.path.exists("go"): time.sleep(0.05)
dist.all_reduce(torch.ones(3, 2))
if rank == 1: threading.Event().wait()
dist.barrier()
"""
    write("t.py", JOIN + script)
    flags = [
        "--num_machines",
        2,
        "--main_process_ip",
        "127.0.0.1",
        "--main_process_port",
        free_port(),
    ]
    jobs = [
        accel.start(
            *cpu(2, *flags, "--machine_rank", n, "--hang_warning", 2, "--log_dir", n), "t.py"
        )
        for n in range(2)
    ]
    for job in jobs:
        warning = read_until(job, "never entered all_reduce Float[3, 2] (number 2")
        assert "; rank 1 (" in warning.splitlines()[-1]
        assert "t.py:10 in <module>" in read_until(job, "the job runs on")
    Path("go").touch()
    read_until(jobs[0], "makes progress again")
    read_until(jobs[0], "never entered barrier")
    jobs[0].terminate()
    for n, job in enumerate(jobs):
        job.communicate()
        [file] = Path(str(n)).glob("*_*/report.json")
        report = json.loads(file.read_text())
        assert (job.returncode, report["result"], report["cause"]["rank"]) == (143, "stopped", 1)
        assert "stuck with no progress" in report["text"]
        assert "t.py:12 in <module>" in report["text"]


@pytest.mark.torch
def test_without_the_observer_stacks_come_from_an_abort(accel):
    script = """
def load_batch():
    pathlib.Path("stuck").touch()
    time.sleep(600)
if rank == 2: load_batch()
dist.barrier()
"""
    keep_alive = """
import os, threading, time
def report_start():
    while not os.path.exists("stuck"):
        print("starting")
        time.sleep(0.2)
threading.Thread(target=report_start).start()
"""
    write("t.py", keep_alive + JOIN + script)
    result = accel(*cpu(3, "--hang_timeout", 3), "t.py", env={"ACCEL_OBSERVE": "0"}, code=124)
    report = report_of(result)
    assert "; rank 2 (" in report.splitlines()[0]
    assert "in load_batch" in report and "in barrier" in report


@pytest.mark.torch
@pytest.mark.parametrize(
    ("handler", "code", "words"),
    [
        ("finally: dist.barrier()", 124, "entered barrier"),
        ("except ValueError: logging.exception('giving up')", 1, "exited with code 0"),
    ],
)
def test_an_exception_that_does_not_end_its_rank_is_shown(accel, handler, code, words):
    script = f"""
import logging
try:
    if rank == 1: raise ValueError("bad batch")
    dist.all_reduce(torch.ones(1))
{handler}
"""
    write("t.py", JOIN + script)
    report = report_of(accel(*cpu(2, "--hang_timeout", 3), "t.py", code=code))
    assert " rank 1 (" in report.splitlines()[0] and words in report.splitlines()[0]
    assert "ValueError: bad batch" in report
