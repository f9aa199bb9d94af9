"""`accel debug`, and breakpoints in a job that has no terminal."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.debugging import PYTHONS, STOPS, TRAINS, Debugging, at_breakpoint, await_files
from support.jobs import read_until, wait_for, write
from support.live import running, status_of, status_when

TWO = ("launch", "--cpu", "--num_processes", 2)
LOOPS = """
import io, os, pathlib, sys, time
def tick(count):
    if sys.gettrace() is None: pathlib.Path("untraced").touch()
    pathlib.Path("ticked0").touch()
    time.sleep(0.01)
count = 0
while not os.path.exists("end"):
    count += 1
    if os.path.exists("stop"): os.remove("stop"); breakpoint()
    tick(count)
"""


def goes_on(name):
    Path(name).unlink(missing_ok=True)
    await_files(name)


def test_a_rank_waits_past_the_hang_timeout_and_says_how_to_attach(accel):
    job = accel.start(*TWO, "--hang_timeout", 1, write("t.py", STOPS), 1)
    advice = read_until(job, "attach with").splitlines()[-1]
    status = at_breakpoint(accel, job, 1)
    command = f"accel debug {status['id']} --rank 1"
    assert "rank 1 waits at a breakpoint, at t.py:" in advice and advice.endswith(command)
    text = accel("status", job.pid).stdout
    assert "rank 1 waits at a breakpoint, at t.py:" in text and command in text
    time.sleep(2.5)
    result = accel(*command.split()[1:], input="p secret * 7\nsecret = 5\nc\n")
    assert "t.py(" in result.stdout and "7007" in result.stdout
    assert "rank 1 went on with 5" in job.communicate()[0] and job.returncode == 0


def test_without_a_rank_all_waiting_ranks_are_shown_in_turn(accel):
    job = accel.start("launch", "--num_processes", 3, write("t.py", STOPS), 0, 1, 2)
    at_breakpoint(accel, job, 0, 1, 2)
    output = accel("debug", job.pid, input="p secret * 7\nc\n" * 2).stdout
    assert "7000" in output and "7007" in output
    at_breakpoint(accel, job, 2)
    accel("debug", job.pid, input="q\n")
    assert "you quit the debugger in rank 2" in job.communicate()[1]
    assert job.returncode == 128 + signal.SIGTERM


@pytest.mark.parametrize("way", ["Ctrl-D", "killed at the prompt", "killed after continue"])
def test_detaching_lets_the_rank_go_on_without_its_breakpoints(accel, way):
    Path("stop").touch()
    job = accel.start("launch", write("t.py", LOOPS))
    at_breakpoint(accel, job, 0)
    client = Debugging(accel, "debug", job.pid)
    client.expect("(Pdb) ")
    assert "another 'accel debug' is attached" in accel("debug", job.pid, code=1).stderr
    client.enter("b tick, os.path.exists('armed')", "Breakpoint 1")
    if way == "killed after continue":
        client.type("c\n")
        goes_on("ticked0")
    elif way == "killed at the prompt":
        client.type("p half a li")
        client.expect("half a li")
    client.type("\x04") if way == "Ctrl-D" else client.process.kill()
    assert client.finish() == (0 if way == "Ctrl-D" else -signal.SIGKILL)
    goes_on("untraced")
    Path("armed").touch()
    goes_on("ticked0")
    goes_on("ticked0")
    Path("end").touch()
    assert "Traceback" not in job.communicate()[1] and job.returncode == 0


@pytest.mark.torch
def test_a_running_rank_stops_in_the_users_frame_and_its_peer_does_not_time_out(accel):
    job = accel.start(*TWO, write("t.py", TRAINS), 3)
    await_files("stepped0", "stepped1")
    client = Debugging(accel, "debug", job.pid, "--rank", 1)
    client.expect("(Pdb) ")
    assert "train()\r\n-> optimizer.step()" in client.seen
    client.enter("p secret * 7", "7007")
    client.enter("n", "-> pathlib.Path(")
    time.sleep(4)
    client.enter("secret = 5", "(Pdb) ")
    client.type("c\n")
    assert client.finish() == 0
    Path("end").touch()
    assert "rank 1 finished with 5" in job.communicate()[0] and job.returncode == 0


@pytest.mark.torch
def test_the_timeouts_of_collectives_come_back_after_the_session(accel):
    script = """
        import datetime, time, torch, torch.distributed as dist
        dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=77))
        options = dist.group.WORLD._get_backend(torch.device("cpu")).options
        breakpoint()
        while options._timeout.total_seconds() != 77: time.sleep(0.01)
    """
    commands = "while options._timeout.days == 0: pass\n\np options._timeout.days * 111\nc\n"
    assert (
        "2220"
        in accel(
            "launch", "--cpu", "--nproc_per_node", 1, write("t.py", script), input=commands
        ).stdout
    )


@pytest.mark.parametrize("python", PYTHONS)
def test_a_rank_that_takes_no_steps_stops_where_it_is(accel, python):
    # A script's own sys.stdin is no reason to keep the prompt from `accel debug`.
    script = write("t.py", LOOPS.replace("count = 0", "count, sys.stdin = 0, io.StringIO()"))
    with running(accel, "--python", python, script) as job:
        await_files("ticked0")
        assert "\nTrue" in accel("debug", job.pid, input="n\np count > 0\n").stdout
        goes_on("ticked0")


def test_the_requests_that_the_store_carries_cannot_stop_a_rank_or_type_at_it(accel):
    def send(status, kind, body):
        request = {"type": kind, "id": 0, "body": body}
        to_ranks = {"type": "ask_ranks", "id": 0, "body": {"request": request}}
        for each in (request, to_ranks):
            with socket.socket(socket.AF_UNIX) as control:
                control.connect(f"\0accel-job-{os.geteuid()}-{status['id']}-{status['pid']}")
                ask = {"type": "ask_machines", "id": 1, "body": {"request": each}}
                control.sendall(json.dumps(ask).encode() + b"\n")
                reply = json.loads(control.makefile().readline())["body"]["machines"][0]["body"]
                assert reply in (None, [{"rank": 0, "body": None}])

    with running(accel, write("t.py", LOOPS)) as job:
        await_files("ticked0")
        send(status_of(accel, job.pid), "stop_rank", {"viewer": "v", "rank": 0})
        send(status_of(accel, job.pid), "stop_at_next_step", {})
        Path("stop").touch()
        status = at_breakpoint(accel, job, 0)
        send(status, "attach_viewer", {"viewer": "v"})
        loaded = "p 'loaded', '_accel_observer.debugger.next_step' in __import__('sys').modules\n"
        assert "('loaded', False)" in accel("debug", job.pid, input=loaded).stdout


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as another user")
def test_another_user_cannot_attach(accel):
    connects = """
import os, socket, sys
os.setuid(int(sys.argv[2]))
debug = socket.socket(socket.AF_UNIX)
debug.connect("\\0" + sys.argv[1])
try:
    debug.sendall(b'{"type": "attach_viewer", "id": 1, "body": {"viewer": "v"}}\\n')
    print(debug.recv(4096))
except OSError:
    pass
"""
    with running(accel, write("t.py", STOPS), 0) as job:
        status = at_breakpoint(accel, job, 0)
        command = [sys.executable, "-c", connects, f"debug-accel-job-0-{status['id']}-{job.pid}"]
        assert "t.py" in subprocess.check_output([*command, "0"], text=True)
        assert "t.py" not in subprocess.check_output([*command, "65534"], text=True)


def test_what_cannot_be_debugged_gets_a_reason(accel):
    assert "'accel ps' lists your jobs" in accel("debug", "nosuchjob", code=1).stderr
    with running(accel, write("t.py", LOOPS), env={"ACCEL_OBSERVE": "0"}) as job:
        name = status_when(accel, job.pid, lambda status: status["state"] == "running")["id"]
        assert "there is no rank 7" in accel("debug", job.pid, "--rank", 7, code=2).stderr
        assert "ACCEL_OBSERVE" in accel("debug", job.pid, code=1).stderr
    assert "shows how it ended" in accel("debug", name, code=1).stderr


def test_a_client_that_waits_for_a_step_learns_that_the_job_has_ended(accel):
    write("t.py", "import time; open('up', 'w'); time.sleep(600)")
    with running(accel, "t.py") as job:
        await_files("up")
        client = accel.start("debug", job.pid, stdin=subprocess.PIPE)
        read_until(client, "will stop at its next step")
    wait_for(lambda: client.poll() is not None, "the client to exit")
    assert "has ended" in client.communicate()[1]
