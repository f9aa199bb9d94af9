"""Ranks' output and input: whole lines, terminals, slow readers and log files."""

import re
import resource
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from support.jobs import ACCEL, MISBEHAVE, ranks_ready, wait_for, write
from support.terminal import Terminal


@pytest.mark.parametrize(("count", "width"), [(5000, 212), (200, 20_000), (8, 1_000_000)])
@pytest.mark.parametrize("prefix", [False, True])
def test_no_line_is_torn_or_lost(accel, count, width, prefix):
    flags = ["--prefix"] * prefix
    out = accel("launch", "--num_processes", 4, *flags, MISBEHAVE, f"lines={count},{width}").stdout
    seen = {rank: 0 for rank in "0123"}
    for line in out.splitlines():
        rank = line[-1]
        expected = f"[{rank}] " * prefix + f"{rank} {seen[rank]} ".ljust(width - 1, rank)
        assert line == expected, line[:50]
        seen[rank] += 1
    assert set(seen.values()) == {count}


def test_a_line_written_slowly_stays_whole(accel):
    script = "printf 'rank %s ' $RANK; $0 touch=ready{} await=go{} say=ends"
    job = accel.start("launch", "--num_processes", 4, "sh", "-c", script, MISBEHAVE)
    ranks_ready(4)
    lines = []
    for _ in range(4):
        # Each rank ends its line only after accel has shown the start of that line.
        start = job.stdout.read(len("rank 0 "))
        Path(f"go{start.split()[1]}").touch()
        lines.append(start + job.stdout.readline())
    assert sorted(lines) == [f"rank {rank} ends\n" for rank in range(4)]
    assert (job.stdout.read(), job.wait()) == ("", 0)


def test_an_unended_line_delays_the_others_but_does_not_silence_them(accel):
    script = "if [ $RANK = 0 ]; then printf open; else $0 await=go say=heard; fi; $0 await=done"
    job = accel.start("launch", "--num_processes", 2, "sh", "-c", script, MISBEHAVE)
    assert job.stdout.read(4) == "open"
    began = time.monotonic()
    Path("go").touch()
    assert job.stdout.readline() + job.stdout.readline() == "\nheard\n"
    # accel gives the open line a second to end. A slow machine can only make this wait longer.
    assert time.monotonic() - began > 0.9
    Path("done").touch()
    assert job.communicate()[0] == ""


def test_one_ranks_bytes_pass_unchanged(accel):
    data = bytes(range(256)) * 2000 + b"no newline"
    assert accel("launch", "cat", input=data, text=False).stdout == data


def test_streams_stay_apart_and_last_lines_survive_a_crash(accel):
    result = accel("launch", "-q", MISBEHAVE, "say=out", "err=last words", "raise=9", code=137)
    assert result.stdout == "out\n"
    assert result.stderr.startswith("last words\naccel: job failed")
    assert "\x1b" not in result.stderr


def test_python_output_appears_at_once(accel):
    write("t.py", "print('now'); input()")
    job = accel.start("launch", "t.py", stdin=subprocess.PIPE)
    assert job.stdout.readline() == "now\n"
    job.communicate("\n")


@pytest.mark.parametrize(("flags", "reader"), [((), 0), (("--stdin_rank", 1), 1)])
def test_one_rank_gets_the_input(accel, flags, reader):
    out = accel("launch", "--num_processes", 2, "--prefix", *flags, "cat", input="hello\n").stdout
    assert out == f"[{reader}] hello\n"


def test_head_ends_the_job_quietly(accel):
    job = accel.start("launch", "-q", "--num_processes", 2, "yes")
    assert job.stdout.readline() == "y\n"
    job.stdout.close()
    assert job.stderr.read() == ""
    assert job.wait() == 141


@pytest.mark.parametrize("action", ["endless", "lines=100000000,100"])
def test_a_reader_that_never_reads_blocks_the_ranks_but_not_accel(accel, action):
    job = accel.start("launch", "--num_processes", 2, MISBEHAVE, "touch=ready{}", action)
    ranks = [psutil.Process(pid) for pid in ranks_ready(2)]

    def written():
        return sum(rank.io_counters().write_chars for rank in ranks)

    def blocked():
        before = written()
        with pytest.raises(subprocess.TimeoutExpired):
            job.wait(0.3)
        return written() == before > 65536

    wait_for(blocked, "the ranks to block")
    assert written() < 4 << 20
    job.terminate()
    assert job.wait() == 143


def test_a_terminal_keeps_bars_colours_and_its_width(accel):
    write(
        "t.py",
        """
        import os, sys, time, tqdm
        print(f"tty={sys.stdout.isatty()} columns={os.get_terminal_size().columns}")
        for step in tqdm.trange(2, mininterval=0):
            while not os.path.exists(f"step{step}"):
                time.sleep(0.01)
    """,
    )
    terminal = Terminal([ACCEL, "launch", "--prefix", "t.py"], accel.environment(), columns=80)
    terminal.expect("[0] tty=True columns=76")
    terminal.expect("0/2")
    Path("step0").touch()
    terminal.expect("\r[0]  50%")
    Path("step1").touch()
    assert terminal.finish() == 0
    assert "\x1b[1;36maccel:" in terminal.seen


def test_no_color(accel):
    terminal = Terminal([ACCEL, "launch", "false"], accel.environment({"NO_COLOR": "1"}))
    assert terminal.finish() == 1
    assert "job failed" in terminal.seen and "\x1b" not in terminal.seen


def test_pdb_in_one_rank(accel):
    write(
        "t.py",
        """
        import os
        answer = 6
        if os.environ["RANK"] == "1":
            breakpoint()
        print("done")
    """,
    )
    terminal = Terminal(
        [ACCEL, "launch", "--num_processes", 2, "--stdin_rank", 1, "t.py"], accel.environment()
    )
    terminal.expect("(Pdb) ")
    terminal.type("p answer * 7007\n")
    terminal.expect("42042")
    terminal.type("c\n")
    assert terminal.finish() == 0


def logs():
    return {
        f"{file.parent.name}/{file.name}": file.read_text()
        for file in Path("logs").glob("*_*/attempt_0/**/*.log")
    }


@pytest.mark.parametrize(
    ("flags", "stdout", "stderr"),
    [
        ("", ["out0", "out1"], ["err0", "err1"]),
        ("--tee 3", ["[default0]:out0", "[default1]:out1"], ["[default0]:err0", "[default1]:err1"]),
        ("-t1 --role x", ["[x0]:out0", "[x1]:out1"], ["err0", "err1"]),
        ("-r 0:1,1:2", ["out1"], ["err0"]),
        ("--redirects 3 --tee 1:1", ["[default1]:out1"], []),
        ("--local_ranks_filter 1", ["out1"], ["err1"]),
        ("--log_line_prefix_template ${rank}>", ["0>out0", "1>out1"], ["0>err0", "1>err1"]),
    ],
)
def test_torchruns_log_flags(accel, flags, stdout, stderr):
    result = accel(
        "launch",
        "-q",
        "--nproc",
        2,
        "--log_dir",
        "logs",
        *flags.split(),
        MISBEHAVE,
        "say=out{}",
        "err=err{}",
    )
    assert sorted(result.stdout.splitlines()) == stdout
    assert sorted(result.stderr.splitlines()) == stderr
    assert logs() == {
        f"{rank}/std{name}.log": f"{name}{rank}\n" for rank in range(2) for name in ("out", "err")
    }


def test_filtered_logs(accel):
    accel(
        "launch",
        "--log_dir",
        "logs",
        "--duplicate_stdout_filters",
        "loss,a,,b",
        MISBEHAVE,
        "say=loss 1",
        "say=a",
        "say=a,b",
    )
    assert logs()["attempt_0/filtered_stdout.log"] == "[default0]:loss 1\n[default0]:a,b\n"


def test_a_log_that_cannot_grow_is_one_warning(accel):
    result = accel(
        "launch",
        "--num_processes",
        2,
        "--log_dir",
        "logs",
        MISBEHAVE,
        "lines=1000,100",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert len(result.stdout.splitlines()) == 2000
    assert result.stderr.count("the job goes on") == 1


def test_a_log_folder_that_cannot_be_made(accel):
    write("file", "")
    assert (
        "choose another --log_dir"
        in accel("launch", "--log_dir", "file/logs", "true", code=2).stderr
    )


def test_verbose_shows_a_timed_trace_which_the_logs_always_keep(accel):
    job = ["--cpu", "--num_processes", 2, MISBEHAVE, "1:exit=7", "sleep"]
    steps = [
        "attempt 0: joining the rendezvous",
        "is rank 1",
        "exited with code 7",
        "stopping with SIGTERM",
    ]
    shown = accel("launch", "--verbose", *job, code=7).stderr
    assert re.search(
        r"^\d\d:\d\d:\d\d\.\d{3} accel: attempt 0: joining the rendezvous$", shown, re.M
    )
    assert steps[0] not in accel("launch", "--log_dir", "logs", *job, code=7).stderr
    [kept] = Path("logs").glob("*_*/accel.log")
    for trace in (shown, kept.read_text()):
        assert re.search(".*".join([*steps, "job failed after"]), trace, re.S)
