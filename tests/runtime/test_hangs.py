"""Tests accel's hang reports and warnings for ranks that use the C++ runtime."""

from itertools import pairwise
from pathlib import Path

from runtime.ranks import OBSERVED, WORKER, needs, on, place_of
from support.live import running, status_when

pytestmark = needs(OBSERVED)

# These timeouts must expire, so they run on the real clock. They must not expire while a rank is
# still loading LibTorch, which takes seconds on a busy machine.
TIMEOUT = 8


def report_of_hang(accel, ranks, program):
    stderr = accel(*on(ranks), "--hang_timeout", TIMEOUT, OBSERVED, program, code=124).stderr
    return stderr[stderr.rindex("accel: job ") :].splitlines()


def has_line(lines, *words):
    return any(all(word in line for word in words) for line in lines)


def test_a_rank_that_never_enters_is_named_with_its_function(accel):
    headline, *rest = report = report_of_hang(accel, 3, "late")
    assert has_line([headline], "rank 2 ", "never entered all_reduce Float[8, 10]"), report
    assert has_line(rest, "rank 2 ", place_of("waits"), "wait_for_go"), report
    assert has_line(rest, "ranks 0-1 ", place_of("sums"), "sum_up"), report


def test_a_sleeping_rank_gives_its_stack_once_the_job_is_ended(accel):
    report = report_of_hang(accel, 2, "late_asleep")
    assert has_line(report[:1], "rank 1 ", "never entered all_reduce"), report
    assert has_line(report, place_of("sleeps"), "sleep_until_go"), report


def test_a_warning_names_the_system_call_of_a_sleeping_rank(accel):
    job = accel.start(*on(2), "--hang_warning", 1, OBSERVED, "late_asleep")
    # A slow start may bring an earlier warning, about another system call.
    assert any(
        "no stack can be taken safely" in line and "nanosleep" in following
        for line, following in pairwise(job.stderr)
    )
    Path("go").touch()
    job.communicate()
    assert job.returncode == 0


def test_a_rank_that_is_stuck_in_its_backward_pass_is_named(accel):
    report = report_of_hang(accel, 2, "late_in_backward")
    assert has_line(report[:1], "rank 1 ", "never entered reduce_gradients"), report


def test_ranks_in_different_collectives_are_each_shown(accel):
    report = report_of_hang(accel, 3, "diverges")
    assert has_line(report, "rank 0 ", "all_reduce Float[8, 10]", place_of("sums")), report
    assert has_line(report, "ranks 1-2 ", "broadcast Long[3]", place_of("shares")), report


def test_a_timeout_is_blamed_on_the_rank_that_stayed_away(accel):
    stderr = accel(*on(2), "--env", f"TIMEOUT={TIMEOUT}", WORKER, "hangs", code=1).stderr
    assert has_line(stderr.splitlines(), "job failed", "rank 1 ", "never entered"), stderr


def test_the_job_runs_on_after_a_warning(accel):
    job = accel.start(*on(2), "--hang_warning", 1, OBSERVED, "late")
    assert any("wait_for_go" in line for line in job.stderr)
    Path("go").touch()
    assert job.communicate()[0] == "done\n" * 2
    assert job.returncode == 0


def test_a_straggler_is_named_while_the_job_runs(accel):
    with running(accel, *on(3)[1:], OBSERVED, "straggles") as job:
        status = status_when(accel, job.pid, lambda status: status["stragglers"])
        assert status["stragglers"] == [1]
        assert place_of("dawdles") in status["ranks"][1]["late_at"]
        assert place_of("sums") in accel("stacks", job.pid).stdout
