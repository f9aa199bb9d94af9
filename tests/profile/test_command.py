"""`accel profile` on jobs without torch, whose lines it samples."""

import json
import os
import re
import signal
import socket
from pathlib import Path

import pytest

from support.jobs import ranks_ready, read_until, wait_for, write
from support.live import running, status_of
from support.profiles import names_in, tables_of, tracks_of

START = """
import os, pathlib, sys, time
rank = int(os.environ.get("RANK", 0))
def ready():
    pathlib.Path(f"draft{rank}").write_text(str(os.getpid()))
    os.rename(f"draft{rank}", f"ready{rank}")
"""
STUCK = """
def read_batch(): time.sleep(600)
def spin():
    while True: pass
ready()
spin() if rank == 2 else read_batch()
"""
BRIEFLY = ["--seconds", 0.3]


def launch(accel, script, *flags, ranks=1, **options):
    write("t.py", START + script)
    return running(accel, "--cpu", "--num_processes", ranks, *flags, "t.py", **options)


def start_profile(accel, job, *flags):
    command = accel.start("profile", job.pid, *flags)
    read_until(command, "profiling job")
    return command


def test_a_job_that_takes_no_step_shows_its_lines(accel):
    with launch(accel, STUCK, ranks=3) as job:
        ranks_ready(3)
        result = accel("profile", job.pid, *BRIEFLY)
        name = f"profile-{status_of(accel, job.pid)['id']}"
        chosen = accel("profile", job.pid, *BRIEFLY, "--rank", 0, "--rank", "2,0")
    tables = tables_of(result.stdout)
    first, second = tables["Hottest lines of ranks 0-2"].splitlines()
    rows = {re.search(r" in (\w+)", row)[1]: row for row in (first, second)}
    assert "t.py:7 in read_batch   def read_batch(): time.sleep(600)" in rows["read_batch"]
    assert rows["spin"].endswith("while True: pass   (100% on rank 2)")
    assert "ranks 0-2: no operators, because recording begins after an optimizer step" in tables[""]
    assert f"wrote {name}.json" in result.stderr and f"wrote {name}-2.json" in chosen.stderr
    tracks = tracks_of(f"{name}.json")
    assert names_in(tracks[1]["Python"]) == {"<module> (t.py:11)", "read_batch (t.py:7)"}
    assert len(tracks[1]["Python"]) == 2, "samples of one call were not joined"
    assert "Hottest lines of ranks 0, 2" in chosen.stdout
    assert list(tracks_of(f"{name}-2.json")) == [0, 2]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_short_lived_children_and_threads_are_sampled(accel, method):
    script = f"""
import multiprocessing, threading
def decode(): time.sleep(0.1)
def prefetch(): time.sleep(600)
if __name__ == "__main__":
    threading.Thread(target=prefetch, name="prefetcher", daemon=True).start()
    threading.Thread(target=threading.Event().wait, name="idler", daemon=True).start()
    while True:
        child = multiprocessing.get_context("{method}").Process(target=decode)
        child.start()
        child.join()
        ready()
"""
    with launch(accel, script) as job:
        ranks_ready(1)
        output = accel("profile", job.pid, "--seconds", 1.5, "--output", "t.json").stdout
    assert re.search(r"Other child processes of rank 0 .*\n(.+\n)*.* in decode", output)
    assert "in prefetch" in tables_of(output)["Other threads of rank 0"]
    tracks = tracks_of("t.json")[0]
    assert set(tracks) == {"Python", "Python, prefetcher", "child process 0"}
    calls = names_in(tracks["child process 0"])
    assert "decode (t.py:8)" in calls
    assert not any(name.startswith("start (") for name in calls), "it has its parent's frames"


def test_bad_input_fails_before_profiling(accel):
    Path("old.json").write_text("precious")
    problems = {
        ("--output", "old.json"): "old.json already exists",
        ("--output", "missing/t.json"): "missing/t.json: No such file or directory",
        ("--output", ".", "--force"): "it is not a regular file",
        ("--rank", 3): "there is no rank 3; the job has the ranks 0",
        ("--rank", "x", "--rank", 0): "must be a list of numbers",
        ("--rank", ",".join(map(str, range(300)))): "at most 256 ranks",
        ("--seconds", 0): "--seconds must be more than 0",
        ("--seconds", 301): "to 300",
    }
    with launch(accel, STUCK) as job:
        ranks_ready(1)
        for flags, problem in problems.items():
            errors = accel("profile", job.pid, *flags, code=2).stderr
            assert problem in errors and "profiling" not in errors
        assert Path("old.json").read_text() == "precious"
        accel("profile", job.pid, *BRIEFLY, "--output", "old.json", "--force")
        ended = status_of(accel, job.pid)["id"]
    assert list(tracks_of("old.json")) == [0]
    assert "is not a running job" in accel("profile", ended, code=1).stderr
    assert sorted(os.listdir()) == ["old.json", "ready0", "t.py"]


def test_ctrl_c_keeps_the_profile_so_far_and_a_file_that_has_appeared(accel):
    with launch(accel, STUCK) as job:
        ranks_ready(1)
        command = start_profile(accel, job, "--seconds", 300, "--output", "t.json")
        Path("t.json").write_text("precious")
        command.send_signal(signal.SIGINT)
        output, errors = command.communicate()
    assert command.returncode == 130 and "in read_batch" in output
    assert Path("t.json").read_text() == "precious"
    assert list(tracks_of(re.search(r"wrote (\S+);", errors)[1])) == [0]


def test_a_profile_waits_for_another(accel):
    with launch(accel, STUCK) as job:
        ranks_ready(1)
        first = start_profile(accel, job, "--seconds", 300, "--output", "first.json")
        second = accel.start("profile", job.pid, *BRIEFLY, "--output", "second.json")
        read_until(second, "waiting for another profile")
        first.send_signal(signal.SIGINT)
        first.communicate()
        assert "in read_batch" in second.communicate()[0] and second.returncode == 0
    assert list(tracks_of("first.json")) == list(tracks_of("second.json")) == [0]


@pytest.mark.parametrize("restarts", [0, 1])
def test_a_job_that_ends_or_restarts_leaves_its_lines(accel, restarts):
    script = """
ready()
while "_accel_observer.profiler.stacks" not in sys.modules: time.sleep(0.01)
time.sleep(1); sys.exit(3)
"""
    with launch(accel, script, "--max_restarts", restarts) as job:
        ranks_ready(1)
        result = accel("profile", job.pid, "--seconds", 300, "--output", "t.json")
    assert "the profile of rank 0 was cut short" in result.stderr
    assert "time.sleep(1); sys.exit(3)" in result.stdout
    assert "<module> (t.py:9)" in names_in(tracks_of("t.json")[0]["Python"])


def test_ranks_without_the_observer_get_a_clear_error(accel):
    with launch(accel, STUCK, ranks=2, env={"ACCEL_OBSERVE": "0"}) as job:
        ranks_ready(2)
        errors = accel("profile", job.pid, "--seconds", 300, "--output", "t.json", code=1).stderr
    assert re.search(
        "ranks 0-1: nothing to profile.* C\\+\\+ program, under ACCEL_OBSERVE=0", errors
    )
    assert not Path("t.json").exists()


def test_a_rank_that_holds_the_gil_does_not_spoil_the_others(accel):
    script = """
import ctypes
ready()
ctypes.PyDLL(None).sleep(600) if rank else time.sleep(600)
"""
    with launch(accel, script, ranks=2) as job:
        pids = ranks_ready(2)
        # Rank 1 has written its file, and sleeps only once it is in its last line.
        wait_for(lambda: "nanosleep" in Path(f"/proc/{pids[1]}/wchan").read_text(), "the sleep")
        tables = tables_of(accel("profile", job.pid, *BRIEFLY).stdout)
    assert "Hottest lines of rank 0" in tables
    assert "rank 1: no answer, because" in tables[""]


def test_text_from_a_rank_stays_text(accel):
    script = r"""
def wait(): time.sleep(600)
wait.__code__ = wait.__code__.replace(co_name='a\x1b[2J\n"b\udcff', co_filename="\x1b]0;x\x07c.py")
ready()
wait()
"""
    with launch(accel, script) as job:
        ranks_ready(1)
        output = accel("profile", job.pid, *BRIEFLY, "--output", "t.json").stdout
    assert "c.py:7 in a" in output and "\x1b" not in output
    assert len(tables_of(output)["Hottest lines of rank 0"].splitlines()) == 1
    assert any('"b' in name for name in names_in(tracks_of("t.json")[0]["Python"]))


def test_requests_with_absurd_numbers_do_no_harm(accel):
    with launch(accel, STUCK) as job:
        ranks_ready(1)
        address = f"\0accel-job-{os.geteuid()}-{status_of(accel, job.pid)['id']}-{job.pid}"

        def state_after(**body):
            with socket.socket(socket.AF_UNIX) as client:
                client.connect(address)
                request = {"type": "profile_ranks", "id": 1, "body": body}
                client.send(json.dumps(request).encode() + b"\n")
                return json.loads(client.makefile().readline())["body"]["state"]

        start, cancel, idle, running_now = 1, 3, 0, 2
        for number in (1e300, -1e300):
            numbers = {"seconds": number, "interval": -number, "most_events": -5}
            assert state_after(profile=7, action=start, **numbers) == running_now
            state_after(profile=7, action=cancel)
            wait_for(lambda: state_after(profile=7, action=99) == idle, "the profile to end")
        assert "in read_batch" in accel("profile", job.pid, *BRIEFLY).stdout
