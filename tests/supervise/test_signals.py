"""Signals and the process tree. The `accel` fixture fails any test that leaves a survivor."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from support.jobs import ACCEL, MISBEHAVE, ranks_ready, wait_for
from support.network import unshare
from support.terminal import Terminal


def start(accel, *actions, flags=(), ranks=2, then="sleep", **options):
    job = accel.start(
        "launch",
        "-q",
        "--num_processes",
        ranks,
        *flags,
        MISBEHAVE,
        *actions,
        "touch=ready{}",
        then,
        **options,
    )
    return job, ranks_ready(ranks)


@pytest.mark.parametrize("code", [0, 3])
def test_a_daemon_does_not_outlive_the_job(accel, code):
    accel("launch", "--num_processes", 2, MISBEHAVE, "daemon", f"exit={code}", code=code)
    assert accel.survivors() == []


def test_a_daemon_that_ignores_sigterm_is_killed(accel):
    accel("launch", "--shutdown_timeout", 0.2, MISBEHAVE, "ignore=15", "daemon")
    assert accel.survivors() == []


@pytest.mark.parametrize("victim", ["front", "supervisor", "group"])
def test_nothing_survives_kill_9(accel, tmp_path, victim):
    (tmp_path / "tmp").mkdir()
    job, _ = start(
        accel, "ignore=15", "daemon", env={"TMPDIR": str(tmp_path / "tmp")}, start_new_session=True
    )
    [supervisor] = psutil.Process(job.pid).children()
    os.kill(
        {"front": job.pid, "supervisor": supervisor.pid, "group": -job.pid}[victim], signal.SIGKILL
    )
    job.communicate()
    assert job.returncode in (-9, 137)
    wait_for(lambda: not accel.survivors(), "the job to end")
    assert list((tmp_path / "tmp").iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_a_stop_signal_reaches_each_rank_once(accel, number):
    job, _ = start(
        accel,
        f"trap={number:d}",
        then="await=done",
        start_new_session=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    [supervisor] = psutil.Process(job.pid).children()
    os.killpg(job.pid, number)
    supervisor.send_signal(number)  # As pkill would.
    heard = sorted(job.stdout.readline() for _ in range(2))
    Path("done").touch()
    assert heard == [f"{rank} got {number:d}\n" for rank in range(2)]
    assert job.stdout.read() == ""
    assert job.wait() == 128 + number
    assert f"stopped by {number.name}" in job.stderr.read()


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGUSR2])
def test_user_signals_are_passed_on_and_the_job_goes_on(accel, number):
    job, _ = start(accel, f"trap={number:d}", then="await=done")
    for _ in range(2):
        job.send_signal(number)
        assert sorted(job.stdout.readline() for _ in range(2)) == [
            f"{r} got {number:d}\n" for r in range(2)
        ]
    Path("done").touch()
    assert job.stdout.read() == ""
    assert job.wait() == 0


def test_sigterm_to_the_supervisor_alone_stops_the_job(accel):
    job, _ = start(accel)
    psutil.Process(job.pid).children()[0].terminate()
    assert "stopped by SIGTERM" in job.communicate()[1]


def test_nohup_holds(accel):
    job, pids = start(
        accel, then="await=done", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)
    )
    for pid in (job.pid, *pids):
        os.kill(pid, signal.SIGHUP)
    Path("done").touch()
    job.communicate()
    assert job.returncode == 0


@pytest.mark.parametrize("path", ["signal", "failure"])
def test_a_rank_gets_the_shutdown_timeout_to_save(accel, path):
    job, pids = start(accel, "0:trap=15", flags=("--shutdown_timeout", 600), then="await=saved")
    os.kill(job.pid if path == "signal" else pids[1], signal.SIGTERM)
    assert job.stdout.readline() == "0 got 15\n"
    with pytest.raises(subprocess.TimeoutExpired):
        job.wait(0.5)
    Path("saved").touch()
    assert job.wait() == 143


def test_a_rank_that_will_not_stop_after_a_failure_is_killed(accel):
    flags = ("--num_processes", 2, "--shutdown_timeout", 0.2)
    actions = ("ignore=15", "touch=ready{}", "await=ready0", "1:exit=4", "sleep")
    result = accel("launch", *flags, MISBEHAVE, *actions, code=4)
    assert "raise --shutdown_timeout to allow more time" in result.stderr


def test_a_hung_rank_that_will_not_stop_is_killed(accel):
    # The hang timeout must expire, but only after a rank ignores SIGTERM. Until its first output a
    # job gets twice the timeout, which leaves 6 s for that.
    flags = ("--num_processes", 2, "--shutdown_timeout", 0.2, "--hang_timeout", 3)
    result = accel("launch", *flags, MISBEHAVE, "ignore=15", "say=ready", "sleep", code=124)
    assert "raise --shutdown_timeout to allow more time" in result.stderr


def test_the_program_below_a_wrapper_gets_sigterm(accel):
    job = accel.start("launch", "sh", "-c", "$0 trap=15 touch=ready0 await=done; true", MISBEHAVE)
    ranks_ready(1)
    job.terminate()
    assert job.stdout.readline() == "0 got 15\n"
    Path("done").touch()
    assert job.wait() == 143


def test_a_stopped_job_does_not_restart(accel):
    job, _ = start(accel, "say=started", flags=("--max_restarts", 5))
    job.terminate()
    assert job.communicate()[0] == "started\n" * 2


def test_a_second_ctrl_c_kills_at_once(accel):
    argv = [
        ACCEL,
        "launch",
        "--num_processes",
        2,
        "--shutdown_timeout",
        600,
        MISBEHAVE,
        "trap=2",
        "touch=ready{}",
        "sleep",
    ]
    terminal = Terminal(argv, accel.environment())
    ranks_ready(2)
    terminal.type("\x03")
    terminal.expect("got 2", times=2)
    terminal.type("\x03")
    assert terminal.finish() == 130
    assert terminal.seen.count("got 2") == 2


def test_ctrl_z_and_fg(accel):
    terminal = Terminal(["bash", "--norc", "-i"], accel.environment({"HISTFILE": "/dev/null"}))
    terminal.type(f"{ACCEL} launch --num_processes 2 {MISBEHAVE} touch=ready{{}} await=done\n")
    ranks = [psutil.Process(pid) for pid in ranks_ready(2)]
    terminal.type("\x1a")
    terminal.expect("Stopped")
    wait_for(lambda: all(rank.status() == psutil.STATUS_STOPPED for rank in ranks), "ranks to stop")
    Path("done").touch()
    terminal.type("fg; exit\n")
    assert terminal.finish() == 0


def test_a_shells_other_children_are_left_alone(accel):
    reader = f"{MISBEHAVE} await=go; cat > out; touch done"
    shell = ("bash", "-c", f'exec "$0" "$@" > >({reader})')
    assert accel.start("launch", MISBEHAVE, "say=hello", through=shell).wait() == 0
    Path("go").touch()
    wait_for(Path("done").exists)
    wait_for(lambda: not accel.survivors())
    assert Path("out").read_text() == "hello\n"


def test_as_pid_1(accel):
    container = unshare("--pid", "--fork", "--mount-proc")
    job, _ = start(accel, "daemon", "trap=15", then="await=done", through=container)
    [front] = psutil.Process(job.pid).children()
    assert Path(f"/proc/{front.pid}/status").read_text().split("NSpid:")[1].split()[1] == "1"
    front.terminate()
    assert "got 15" in job.stdout.readline()
    Path("done").touch()
    job.communicate()
    assert job.returncode == 143


def test_a_quiet_job_never_wakes_accel(accel):
    # `accel ps` and `accel status` connect to every job that they see, and other tests poll them.
    job, _ = start(accel, then="await=done", through=unshare("--net"))
    launcher = [psutil.Process(job.pid), *psutil.Process(job.pid).children()]

    def stays_asleep():
        before = [process.num_ctx_switches() for process in launcher]
        with pytest.raises(subprocess.TimeoutExpired):
            job.wait(1.2)
        return before == [process.num_ctx_switches() for process in launcher]

    wait_for(stays_asleep, "accel to fall asleep")
    Path("done").touch()
    job.communicate()
