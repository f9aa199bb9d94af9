"""`accel ps`, `status`, `stacks` and `top`, and the logs that go with them."""

import contextlib
import json
import os
import re
import signal
import socket
from pathlib import Path

import psutil
import pytest

from support.jobs import ACCEL, MISBEHAVE, gpus, ranks_ready, wait_for, write
from support.live import STRAGGLING, running, status_of, status_when
from support.terminal import Terminal

IDLE = ["touch=ready{}", "sleep"]


def listed(accel, job):
    return [
        each for each in json.loads(accel("ps", "--json").stdout)["jobs"] if each["pid"] == job.pid
    ]


def test_a_job_is_listed_until_it_is_killed(accel):
    program = ["sh", "-c", "touch ready$RANK; exec sleep 600", "sleep"]
    secrets = ["--hf_token", "swordfish", "--api-key=swordfish", "x --password swordfish \x1b[2J y"]
    with running(accel, "--num_processes", 2, *program, *secrets) as job:
        wait_for(Path("ready1").exists)
        [entry] = listed(accel, job)
        assert entry["state"] == "running"
        assert entry["command"].endswith("sleep --hf_token *** --api-key=*** 'x --password ***  y'")
        assert re.search(rf"^{entry['id']} +{job.pid} +running", accel("ps").stdout, re.M)
        assert status_of(accel, entry["id"])["pid"] == job.pid
        job.kill()
        wait_for(lambda: not listed(accel, job) and not accel.survivors())
    assert "'accel ps' lists your jobs" in accel("status", job.pid, code=1).stderr


def test_ps_and_top_show_a_job_that_is_stuck_or_suspended(accel):
    actions = ["beat=3", "1:enter=a_collective_whose_name_ends_beyond_the_edge", "sleep"]
    flags = ["--num_processes", 2, "--hang_warning", 0.2]
    with running(accel, *flags, MISBEHAVE, *actions, process_group=0) as job:
        wait_for(lambda: [each["state"] for each in listed(accel, job)] == ["stuck"])
        top = Terminal([ACCEL, "top", job.pid], accel.environment(), columns=80)
        top.expect("never")
        top.type("q")
        top.finish()
        assert "entereda_collective" in re.sub(r"\s|\x1b\[[\d;]*m", "", top.seen)
        job.send_signal(signal.SIGTSTP)
        wait_for(lambda: listed(accel, job)[0]["state"] == "suspended")
        job.send_signal(signal.SIGCONT)


def test_each_ranks_facts(accel):
    actions = ["beat=3", '0:say=\x1b[31m"caf\xe9" 5%\x07', "1:enter=barrier", "2:enter=barrier"]
    with running(
        accel, MISBEHAVE, *actions, "touch=ready{}", "3:exit=0", "sleep", env=gpus(4)
    ) as job:
        pids = ranks_ready(4)
        status = status_when(
            accel, job.pid, lambda s: s["ranks"][0]["gpu"] and s["ranks"][3]["state"] == "exited"
        )
        ranks = status["ranks"]
        assert (status["state"], status["attempt"], status["stragglers"]) == ("running", 0, [])
        assert [rank["pid"] for rank in ranks] == pids
        assert [rank["state"] for rank in ranks] == ["running", "waiting", "waiting", "exited"]
        assert [rank["collectives"] for rank in ranks] == [3, 4, 4, 3]
        assert [(rank["gpu"], rank["gpu_memory_bytes"] >> 30) for rank in ranks[:2]] == [
            (0.1, 1),
            (0.2, 2),
        ]
        assert ranks[0]["memory_bytes"] == pytest.approx(
            psutil.Process(pids[0]).memory_info().rss, rel=0.3
        )
        assert ranks[0]["last_output"] == '"café" 5%'
        assert re.search(r"^1-2 +\S+ +in barrier +4 ", accel("status", job.pid).stdout, re.M)

        verdict = status_when(accel, job.pid, lambda status: status["verdict"])["verdict"]
        assert "; rank 0 (" in verdict and "never entered barrier" in verdict


def test_a_gpu_or_a_rank_that_does_not_answer(accel):
    write("t.py", "import time\ntime.sleep(600)")
    with running(accel, "t.py", env=gpus(3, lost="1")) as job:
        status_when(
            accel,
            job.pid,
            lambda s: all(rank["detail"] == "t.py:2 in <module>" for rank in s["ranks"]),
        )
        os.kill(status_of(accel, job.pid)["ranks"][2]["pid"], signal.SIGSTOP)
        status = status_when(
            accel, job.pid, lambda status: status["ranks"][2]["state"] == "stopped"
        )
        assert status["ranks"][0]["gpu"] is None
        odd, rest = accel("stacks", job.pid).stdout.split("\n\n")
        assert odd.startswith("rank 2 (") and odd.endswith("stopped")
        assert rest.startswith("ranks 0-1:\n") and "t.py:" in rest
        assert "there is no rank 3" in accel("stacks", job.pid, "--rank", 3, code=2).stderr


def test_bad_clients_hold_nothing_up(accel):
    with (
        running(accel, "--num_processes", 300, MISBEHAVE, *IDLE) as job,
        contextlib.ExitStack() as stack,
    ):
        ranks_ready(300)
        name = f"\0accel-job-{os.geteuid()}-{status_of(accel, job.pid)['id']}-{job.pid}"
        questions = [
            b"",
            b"{",
            b"\xff\n",
            b"[" * 1000 + b"\n",
            b'{"type": "status", "id": 1, "body": {"topic": 99, "rank": -7}}\n',
            b'{"type": "ask_ranks", "id": 1, "body": {"timeout": -1e300}}\n',
            b'{"type": "ask_machines", "id": 1, "body": {"request": {"type": "ask_machines"}}}\n',
            b"x" * 5000,
        ]
        for question in [*questions, b'{"type": "status", "id": 1, "body": {"topic": 1}}\n'] * 10:
            client = stack.enter_context(socket.socket(socket.AF_UNIX))
            client.connect(name)
            client.send(question)
        assert len(status_when(accel, job.pid, bool)["ranks"]) == 300


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_gets_no_answer(accel):
    with running(accel, MISBEHAVE, *IDLE) as job:
        ranks_ready(1)
        name = f"\0accel-job-0-{status_of(accel, job.pid)['id']}-{job.pid}"

        def answer_to(user):
            os.seteuid(user)
            try:
                with socket.socket(socket.AF_UNIX) as client, contextlib.suppress(ConnectionError):
                    client.connect(name)
                    client.send(b'{"type": "status", "id": 1, "body": {}}\n')
                    return client.recv(10000)
            finally:
                os.seteuid(0)

        assert b"running" in answer_to(0)
        assert not answer_to(65534)


def test_the_logs_of_a_run_while_it_goes_and_after(accel):
    script = """
        if [ $TORCHELASTIC_RESTART_COUNT = 0 ]; then [ $RANK = 0 ] && exec sleep 600; exit 3; fi
        until [ -e stop ]; do echo "rank $RANK"; sleep 0.05; done
        [ $RANK = 0 ] && exec sleep 600
        echo "no disk"; exit 5
    """
    accel("launch", "--log_dir", "logs", MISBEHAVE)
    flags = ["--num_processes", 2, "--max_restarts", 1, "--log_dir", "logs"]
    with running(accel, *flags, "sh", "-c", script) as job:
        status = status_when(accel, job.pid, lambda s: s["attempt"] == 1 and s["productive"] > 0)
        assert (
            status_of(accel, "logs")["id"] == status_of(accel, "logs/latest")["id"] == status["id"]
        )
        log = Path("logs/latest/ranks/1/stdout.log")
        wait_for(lambda: log.exists() and log.read_text().startswith("rank 1\n"), "rank 1's log")
        labels = f'job_id="{status["id"]}",host="{os.uname().nodename}"'
        metrics = Path("logs/latest/metrics.prom")
        wait_for(
            lambda: (
                metrics.exists() and f"accel_restarts_total{{{labels}}} 1\n" in metrics.read_text()
            )
        )
        assert f'accel_rank_memory_bytes{{{labels},rank="1"}} ' in metrics.read_text()
        Path("stop").touch()
        assert job.wait() == 5
    assert f"accel_up{{{labels}}} 0\n" in metrics.read_text()
    for line in metrics.read_text().splitlines():
        assert re.fullmatch(r"# (HELP|TYPE) accel_\w+ .+|accel_\w+\{.*\} [\d.e+-]+", line)

    report = json.loads(Path("logs/latest/report.json").read_text())
    assert [(each["exit_code"], each["cause"]["rank"]) for each in report["attempts"]] == [
        (3, 1),
        (5, 1),
    ]
    assert report["command"].startswith("sh -c ") and 0 < report["productive"] < 1
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", report["started"])
    ended = status_of(accel, "logs")
    assert (ended["state"], ended["exit_code"], ended["attempt"]) == ("failed", 5, 1)
    assert (ended["pid"], ended["max_restarts"]) == (None, None)
    assert [rank["state"] for rank in ended["ranks"]] == ["exited", "failed"]
    assert "no disk" in accel("status", "logs/latest").stdout


def test_folders_without_a_report(accel):
    with running(accel, "--log_dir", "logs", MISBEHAVE, *IDLE) as job:
        ranks_ready(1)
        job.kill()
        wait_for(lambda: not accel.survivors())
    assert "the job's launcher was killed" in accel("status", "logs").stdout
    for damaged in ('{"result": 3', "[]", '{"result": "failed", "exit_code": 1, "ranks": [{}]}'):
        write("logs/latest/report.json", damaged)
        assert "is damaged" in accel("status", "logs", code=1).stderr
    assert "contains no accel logs" in accel("status", ".", code=1).stderr


def test_a_users_own_latest_is_kept(accel):
    write("logs/latest", "mine")
    accel("launch", "--log_dir", "logs", MISBEHAVE)
    assert Path("logs/latest").read_text() == "mine"


@pytest.mark.torch
def test_a_straggler_in_status_stacks_and_top(accel):
    write("t.py", STRAGGLING)
    with running(accel, "--cpu", "--num_processes", 3, "t.py", 1) as job:
        status = status_when(accel, job.pid, lambda status: status["stragglers"])
        assert status["stragglers"] == [1]
        assert status["ranks"][1]["late_at"].endswith(" in read_batch")
        assert all(rank["collectives"] > 0 for rank in status["ranks"])
        assert "rank 1 keeps arriving last" in accel("top", job.pid).stdout  # On a pipe.
        wait_for(
            lambda: re.match(
                r"rank 1 .*\n.*in read_batch.*\n.*\n\nranks 0, 2:\n.*all_reduce",
                accel("stacks", job.pid).stdout,
            )
        )

        top = Terminal([ACCEL, "top", job.pid], accel.environment(), columns=80)
        top.expect("collectives")
        top.expect("rank 1 keeps arriving last")
        top.type("j\r")
        for words in ("rank 1 (", "recent output", "\nstep "):
            top.expect(words)
        top.type("q")
        assert top.finish() == 0
        assert job.poll() is None


# The small all-reduce is queued last and ends first, as the last bucket of DDP's gradients
# may. Rank 1 then spends the given number of seconds in `read_batch`.
OUT_OF_ORDER = """\
import sys, threading, time, torch, torch.distributed as dist

def read_batch():
    time.sleep(float(sys.argv[1]) * dist.get_rank())

def train():
    tensors = torch.zeros(2_000_000), torch.zeros(1)
    while True:
        for work in [dist.all_reduce(each, async_op=True) for each in tensors]:
            work.wait()
        read_batch()

dist.init_process_group("gloo")
threading.Thread(target=train).start() if "in_thread" in sys.argv else train()
"""


@pytest.mark.torch
@pytest.mark.parametrize("where", ["in_main", "in_thread"])
def test_a_rank_whose_collectives_ended_out_of_order_is_not_shown_as_waiting(accel, where):
    write("t.py", OUT_OF_ORDER)
    with running(accel, "--cpu", "--num_processes", 2, "t.py", 600, where) as job:
        ranks = status_when(accel, job.pid, lambda status: status["state"] == "stuck")["ranks"]
        assert [rank["collectives"] for rank in ranks] == [4, 2]
        assert [rank["state"] for rank in ranks] == ["waiting", "running"]


@pytest.mark.torch
def test_a_straggler_is_named_when_collectives_end_out_of_order(accel):
    write("t.py", OUT_OF_ORDER)
    with running(accel, "--cpu", "--num_processes", 2, "t.py", 0.2) as job:
        status = status_when(accel, job.pid, lambda status: status["stragglers"])
        assert status["stragglers"] == [1]
        assert status["ranks"][1]["late_at"].endswith(" in read_batch")


@pytest.mark.parametrize("way_out", ["q", "\x03", "signal", "end of job"])
def test_top_leaves_the_terminal_as_it_was(accel, way_out):
    with running(accel, "--log_dir", "logs", MISBEHAVE, "say=\x1b]0;title\x07hello", *IDLE) as job:
        ranks_ready(1)
        show_modes = f"stty -g; trap : INT; {ACCEL} top {job.pid}; stty -g"
        top = Terminal(["sh", "-c", show_modes], accel.environment(), columns=80)
        top.expect("hello")
        if way_out == "signal":
            psutil.Process(top.process.pid).children()[0].terminate()
        elif way_out == "end of job":
            job.terminate()
        else:
            top.type(way_out)
        top.finish()
    modes = re.findall(r"(?:[0-9a-f]+:){20,}", top.seen)
    assert len(modes) == 2 and modes[0] == modes[1]
    assert top.seen.rindex("\x1b[?1049l") > top.seen.rindex("\x1b[?1049h")
    assert "\x1b]0;" not in top.seen
    assert ("job stopped by SIGTERM" in top.seen) == (way_out == "end of job")
