"""Tests what a rank that uses the runtime reports when it fails."""

import os
import signal

import pytest

from runtime.ranks import WORKER, needs, on, read_pids

pytestmark = needs(WORKER)


def report_of(result):
    return result.stderr[result.stderr.rindex("accel: job ") :]


@pytest.mark.parametrize(
    ("program", "code", "words"),
    [
        ("throws", 1, ["std::runtime_error: the data is bad", "raise_error"]),
        ("throws_in_thread", 1, ["the data is bad", "raise_error"]),
        ("throws_in_torch", 1, ["c10::Error: mat1 and mat2 shapes", "multiply_badly"]),
        ("segfaults", 139, ["SIGSEGV", "write_to_nowhere"]),
        ("overflows", 139, ["SIGSEGV", "recurse"]),
    ],
)
def test_the_report_has_the_error_and_where_it_arose(accel, program, code, words):
    report = report_of(accel(*on(3), WORKER, program, code=code))
    assert "rank 2 " in report.splitlines()[0]
    assert all(word in report for word in words), report


def test_a_hang_is_located_by_heartbeat_and_stack(accel):
    report = report_of(accel(*on(2), "--hang_timeout", 5, WORKER, "hangs", code=124))
    assert "rank 1" in report.splitlines()[0]
    assert "in barrier" in report


def test_a_rank_that_calls_heartbeat_is_not_taken_for_hung(accel):
    accel(*on(2), "--hang_timeout", 5, WORKER, "works_alone", env={"WORK_SECONDS": "7"})


def test_an_abort_from_outside_shows_the_main_thread(accel):
    job = accel.start(*on(1), WORKER, "idle")
    [pid] = read_pids(job, 1)
    # Linux offers a signal first to the thread whose id it is sent to.
    other_thread = next(task for task in map(int, os.listdir(f"/proc/{pid}/task")) if task != pid)
    os.kill(other_thread, signal.SIGABRT)
    assert "main" in job.communicate()[1].split("Fatal signal: SIGABRT")[1]
    assert job.returncode == 134


def test_with_no_checkpoints_sigusr1_does_nothing_and_sigterm_ends_a_rank(accel):
    job = accel.start(*on(2), WORKER, "idle")
    pid = read_pids(job, 2)[0]
    os.kill(pid, signal.SIGUSR1)
    os.kill(pid, signal.SIGTERM)
    job.communicate()
    assert job.returncode == 143


@pytest.mark.parametrize(
    ("program", "main", "others"),
    [
        ("other_call", "barrier()", "broadcast(Float[2] on cpu, from 0)"),
        ("other_shape", "all_reduce(Float[2] on cpu, sum)", "all_reduce(Float[3] on cpu, sum)"),
        ("lone_call", "barrier()", "the end of the program"),
    ],
)
def test_debug_mode_lists_each_ranks_call(accel, program, main, others):
    report = report_of(accel(*on(3), "--debug", WORKER, program, code=1))
    assert f"rank 0: {main}\n" in report
    assert f"ranks 1-2: {others}\n" in report
