"""Limits, files that block, and events at awkward times."""

import os
import signal
from pathlib import Path

import psutil
import pytest

from support.jobs import ACCEL, MISBEHAVE, read_until, wait_for
from support.live import status_when
from support.terminal import Terminal


def supervisor_of(job):
    return wait_for(psutil.Process(job.pid).children)[0]


def test_output_needs_no_new_thread(accel):
    job = accel.start(
        "launch",
        "--quiet",
        "--log_dir",
        "logs",
        MISBEHAVE,
        "touch=up",
        "await=go",
        "say=a",
        "err=b",
        "await=end",
    )
    wait_for(Path("up").exists)
    before = supervisor_of(job).num_threads()
    Path("go").touch()
    assert (job.stdout.readline(), job.stderr.readline()) == ("a\n", "b\n")
    assert supervisor_of(job).num_threads() == before
    Path("end").touch()
    assert job.wait() == 0


def test_a_fifo_as_the_error_file(accel):
    script = 'mkfifo "$TORCHELASTIC_ERROR_FILE"; echo broken; exit 3'
    assert "broken" in accel("launch", "sh", "-c", script, code=3).stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_log_file_that_blocks_holds_nothing_up(accel, number):
    script = """
        until [ -e logs/latest ]; do sleep 0.01; done
        [ $TORCHELASTIC_RESTART_COUNT = 1 ] || { mkdir -p logs/latest/attempt_1/0
          mkfifo logs/latest/attempt_1/0/stdout.log
          until [ -e held ]; do sleep 0.01; done; exit 1; }
        head -c 50000000 /dev/zero; touch written; exec sleep 1000
    """
    # A FIFO that is open and never read stalls as a dead file server does.
    job = accel.start(
        "launch", "--max_restarts", 1, "--log_dir", "logs", "-r", 1, "sh", "-c", script
    )
    wait_for(Path("logs/latest/attempt_1/0/stdout.log").exists)
    reader = os.open("logs/latest/attempt_1/0/stdout.log", os.O_RDONLY | os.O_NONBLOCK)
    Path("held").touch()
    wait_for(Path("written").exists)
    job.send_signal(number)
    assert "does not answer; the job goes on" in job.communicate()[1]
    wait_for(lambda: not accel.survivors())
    os.close(reader)


def test_ctrl_z_before_the_ranks_start_holds_them_back(accel):
    check = "touch checking; until [ -e go ]; do sleep 0.01; done"
    words = ["launch", "--verbose", "--health_check", check, MISBEHAVE, "touch=ran"]
    job = accel.start(*words, process_group=0)
    wait_for(Path("checking").exists)
    job.send_signal(signal.SIGTSTP)
    read_until(job, "got SIGTSTP")
    Path("go").touch()
    status_when(accel, job.pid, lambda status: status["state"] == "suspended")
    assert not Path("ran").exists()
    job.send_signal(signal.SIGCONT)
    job.communicate()
    assert job.returncode == 0 and Path("ran").exists()


def test_an_output_that_closes_between_attempts_ends_the_job(accel):
    reader, writer = os.pipe()
    os.close(reader)
    # The first words are the report of the first attempt, and the check holds back the second.
    words = [
        "launch",
        "--quiet",
        "--max_restarts",
        1,
        "--health_check",
        "[ ! -e ran ] || sleep 600",
    ]
    job = accel.start(*words, MISBEHAVE, "touch=ran", "exit=1", stderr=writer)
    os.close(writer)
    assert job.wait() == 128 + signal.SIGPIPE


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_starting_of_ranks(accel, number):
    job = accel.start("launch", "--num_processes", 4096, MISBEHAVE, "touch=up{}", "sleep")
    wait_for(Path("up0").exists)
    job.send_signal(number)
    job.communicate()
    wait_for(lambda: not accel.survivors())
    assert len(list(Path().glob("up*"))) < 4000
    assert job.returncode in (128 + number, -number)


def test_a_stuck_reader_holds_restarts_back_and_loses_nothing(accel):
    flags = ["--quiet", "--num_processes", 16, "--max_restarts", 2, "--failure_grace", 60]
    job = accel.start("launch", *flags, MISBEHAVE, "lines=500,100", "exit=1")
    wait_for(
        lambda: "waiting for the output to be read" in accel("status", job.pid, code=None).stdout
    )
    assert job.communicate()[0].count("\n") == 3 * 16 * 500


@pytest.fixture
def shell(accel):
    terminal = Terminal(["bash", "--norc", "-i", "-b"], {**accel.environment(), "PS1": "$ "})
    yield terminal
    terminal.type("exit\n")
    terminal.finish()


def test_a_job_started_in_the_background_has_no_input(shell):
    shell.type(f"{ACCEL} launch sh -c 'cat; echo no$?input' &\n")
    shell.expect("no0input")
    shell.expect("Done")


def test_a_job_sent_to_the_background_is_suspended_when_it_reads(shell):
    shell.type(f"{ACCEL} launch sh -c 'echo $$ >pid; echo asks$?; read line; echo got $line'\n")
    shell.expect("asks0")
    rank = psutil.Process(int(Path("pid").read_text()))

    def await_suspension(times):
        shell.expect("Stopped", times)
        # The rank stops a moment after accel, and until then could take what is typed.
        wait_for(lambda: rank.status() == psutil.STATUS_STOPPED, "the rank to stop")

    shell.type("\x1a")
    await_suspension(1)
    shell.type("bg\n")
    await_suspension(2)
    shell.type("echo for$((1))shell\n")
    shell.expect("for1shell")
    shell.type("fg\nhello\n")
    shell.expect("got hello")
