"""accel gives a process that is saving or uploading the shutdown timeout, and says what it ends.

A save here lasts until the test makes the file `go`, which it does once accel has said that it is
waiting. Where nothing may be waited for, the shutdown timeout is longer than any test may take.

accel takes a pause of 2 s for the end of a save, and no flag changes that. So the tests of saves
that pause, between two files or two parts of an upload, need the real clock. Their pauses are just
long enough for accel to look a few times meanwhile.
"""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support.jobs import MISBEHAVE, ranks_ready, read_until, report_of, wait_for, write
from support.network import free_port, needs_store, unshare

PATIENT = ("--shutdown_timeout", 600)
TWO = ("--num_processes", 2)
SAVE = ("0:open=last.pt", "touch=ready{}", "0:await=go", "0:close")
PEER_FAILS = ("1:await=ready0", "1:exit=7")
PRELUDE = """
import atexit, os, signal, socket, subprocess, sys, threading, time
# This opens no file, since accel could take one that is open for a moment for a save.
def touch(name): os.path.exists(name) or os.mknod(name)
def until(name):
    while not os.path.exists(name): time.sleep(0.01)
def save(name="last.pt", lines=1):
    with open(name, "w", buffering=1) as file:
        touch("ready0")
        while not os.path.exists("go"):
            file.write("part\\n" * lines)
            time.sleep(0.01)
        file.write("complete")
def upload(port):
    with socket.create_connection(("127.0.0.1", port)) as server:
        server.sendall(bytes(1 << 16))
        touch("ready0")
        server.sendall(bytes(1023 << 16))
if os.environ.get("RANK") == "1":
    until("ready0")
    os._exit(7)
"""


def script(body):
    """A program whose rank 1, if it has one, fails as soon as rank 0 is ready."""
    return write("t.py", PRELUDE + body)


def let_finish(job, words="waiting up to"):
    """Ends the save once accel waits for it, and returns all that accel has said."""
    said = read_until(job, words)
    Path("go").touch()
    said += job.stderr.read()
    job.wait(60)
    assert "ending rank" not in said and "accel ended it" not in said
    return said


def is_complete(name="last.pt"):
    return Path(name).read_text().endswith("complete")


def needs_write_counters():
    if subprocess.check_output(["stat", "-fc", "%T", "."], text=True) == "tmpfs\n":
        pytest.skip("the kernel does not count what is written to a tmpfs")


def ends_without_waiting(job, code):
    said = job.communicate(timeout=60)[1]
    assert job.returncode == code, said
    assert "waiting up to" not in said
    return said


def test_a_peers_failure_waits_for_a_save(accel):
    job = accel.start("launch", *TWO, *PATIENT, MISBEHAVE, *PEER_FAILS, *SAVE, "sleep")
    said = let_finish(job)
    assert f"rank 0, which is still writing {Path('last.pt').resolve()}" in said
    assert job.returncode == 7 and is_complete()


@pytest.mark.parametrize("observe", ["0", "1"])
@pytest.mark.parametrize(
    "body",
    [
        "save('weights')",
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit()); save('weights')",
        "threading.Thread(target=save, args=['weights'], daemon=True).start()",
        "os.fork() or save('weights')",
    ],
)
def test_a_save_is_found_in_any_part_of_a_rank(accel, body, observe):
    program = script(body + "\ntime.sleep(6000)")
    job = accel.start("launch", *TWO, *PATIENT, program, env={"ACCEL_OBSERVE": observe})
    let_finish(job)
    assert job.returncode == 7 and is_complete("weights")


def test_a_save_is_found_between_two_of_its_files(accel):
    body = """
def save_shard():
    with open(f"shard{time.monotonic_ns()}", "wb") as file: file.write(bytes(1 << 20))
save_shard()
touch("ready0")
while not os.path.exists("go"):
    time.sleep(0.2)
    save_shard()
touch("index")
time.sleep(6000)
"""
    needs_write_counters()
    let_finish(accel.start("launch", *TWO, *PATIENT, script(body)))
    assert Path("index").exists()


def test_an_archive_that_a_child_writes_to_its_standard_output_is_a_save(accel):
    child = "(touch ready0; until [ -e go ]; do echo; sleep 0.01; done; printf complete) > a.tgz"
    program = script(f"os.system({child!r}); time.sleep(6000)")
    assert "a.tgz" in let_finish(accel.start("launch", *TWO, *PATIENT, program))
    assert is_complete("a.tgz")


@pytest.mark.parametrize("name", ["last.pt", "pytorch_model.bin"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_signal_waits_for_a_save_that_it_would_cut(accel, number, name):
    job = accel.start("launch", *PATIENT, script(f"save({name!r}); time.sleep(6000)"))
    wait_for(Path("ready0").exists)
    job.send_signal(number)
    let_finish(job)
    assert job.returncode == 128 + number and is_complete(name)


def test_ctrl_c_waits_for_a_file_of_any_name_that_grows_fast(accel):
    needs_write_counters()
    job = accel.start("launch", *PATIENT, script("save('weights', 50000); time.sleep(6000)"))
    wait_for(lambda: Path("ready0").exists() and Path("weights").stat().st_size > 1 << 20)
    job.send_signal(signal.SIGINT)
    let_finish(job)
    assert job.returncode == 130 and is_complete("weights")


def test_ctrl_c_does_not_wait_for_a_file_that_grows_by_a_line_a_step(accel):
    job = accel.start("launch", *PATIENT, script("save('history.json')"))
    wait_for(Path("ready0").exists)
    job.send_signal(signal.SIGINT)
    ends_without_waiting(job, 130)


def test_a_stop_signal_spares_the_ranks_that_a_save_may_need(accel):
    job = accel.start("launch", *TWO, *PATIENT, MISBEHAVE, *SAVE, "sleep")
    pids = ranks_ready(2)
    job.terminate()
    read_until(job, "waiting up to")
    assert psutil.Process(pids[1]).status() != psutil.STATUS_ZOMBIE
    Path("go").touch()
    assert job.wait(60) == 143 and is_complete()


def test_a_rank_that_handles_sigterm_gets_it_during_a_save(accel):
    job = accel.start("launch", *PATIENT, MISBEHAVE, "trap=15", *SAVE)
    ranks_ready(1)
    job.terminate()
    assert job.stdout.readline() == "0 got 15\n"
    Path("go").touch()
    assert job.wait() == 143 and is_complete()


def test_a_hang_timeout_waits_for_a_save(accel):
    # The hang timeout must expire, but only after the save has begun. Until its first output a job
    # gets twice the timeout, which leaves 6 s for that.
    actions = ("open=last.pt", "say=saving", "await=go", "close", "sleep")
    job = accel.start("launch", *PATIENT, "--hang_timeout", 3, MISBEHAVE, *actions)
    let_finish(job)
    assert job.returncode == 124 and is_complete()


def machine(accel, port, machines, *words):
    where = ["--rdzv_backend", "c10d", "--rdzv_endpoint", f"127.0.0.1:{port}", "--rdzv_id", "saves"]
    size = ["--nnodes", machines, "--nproc_per_node", 1, "--rdzv_conf", "last_call_timeout=0"]
    return accel.start("launch", *where, *size, *PATIENT, *words)


@needs_store
def test_a_failure_on_another_machine_waits_for_a_save(accel):
    port = free_port()
    jobs = [machine(accel, port, 2, MISBEHAVE, *PEER_FAILS, *SAVE, "sleep") for _ in range(2)]
    [saver] = ranks_ready(1)
    launchers = [parent.pid for parent in psutil.Process(saver).parents()]
    let_finish(next(job for job in jobs if job.pid in launchers))
    assert [job.wait() for job in jobs] == [7, 7] and is_complete()


@needs_store
def test_an_arrival_waits_for_a_save(accel):
    port = free_port()
    program = ["sh", "-c", '[ $WORLD_SIZE = 2 ] || exec "$@"', "sh", MISBEHAVE, *SAVE, "sleep"]
    first = machine(accel, port, "1:2", *program)
    ranks_ready(1)
    second = machine(accel, port, "1:2", *program)
    let_finish(first)
    assert (first.returncode, second.wait()) == (0, 0) and is_complete()


def test_a_save_that_outlasts_the_shutdown_timeout_is_named(accel):
    flags = [*TWO, "--shutdown_timeout", 0.3, "--log_dir", "logs"]
    result = accel("launch", *flags, MISBEHAVE, *PEER_FAILS, *SAVE, code=7)
    cut = f"rank 0 was still writing {Path('last.pt').resolve()} when accel ended it"
    assert cut in report_of(result)
    [entry] = json.loads(Path("logs/latest/report.json").read_text())["cut_short"]
    assert entry["text"] == cut


def test_a_save_that_began_with_the_signal_is_named_too(accel):
    body = "signal.signal(signal.SIGTERM, lambda *_: save()); touch('up'); time.sleep(6000)"
    job = accel.start(
        "launch", *PATIENT, script("signal.signal(2, lambda *_: touch('int'))\n" + body)
    )
    wait_for(Path("up").exists)
    job.send_signal(signal.SIGINT)
    wait_for(Path("int").exists)
    job.terminate()
    wait_for(Path("ready0").exists)
    job.send_signal(signal.SIGINT)
    assert "last.pt when accel ended it" in job.communicate()[1]
    assert job.returncode == 130


def test_what_a_job_always_holds_open_delays_nothing(accel):
    body = """
import logging, mmap, tempfile
logging.basicConfig(filename="history", level="INFO")
names = ["train.log", "metrics.jsonl", "events.out.tfevents.1.node", "run-a1.wandb", "out.txt"]
files = [open(name, "w", buffering=1) for name in names] + [tempfile.TemporaryFile("w")]
held = open("scratch", "w")
os.utime("scratch", (0, 0))
while True:
    logging.info("step")
    for file in files: print("step", file=file)
    touch("ready0")
    time.sleep(0.01)
"""
    ends_without_waiting(accel.start("launch", *TWO, *PATIENT, script(body)), 7)


@pytest.mark.parametrize("failure", ["raise RuntimeError('a bad step')", "sys.exit('a bad step')"])
def test_a_failed_rank_is_reported_at_once_and_its_thread_finishes(accel, failure):
    body = f"threading.Thread(target=save, args=['results.txt']).start()\n{failure}"
    job = accel.start("launch", *PATIENT, script(body))
    assert "a bad step" in read_until(job, "rank 0 has failed")
    with pytest.raises(subprocess.TimeoutExpired):
        job.wait(6)  # Longer than a thread gets that is not saving.
    let_finish(job)
    assert job.returncode == 1 and is_complete("results.txt")


def test_a_failed_ranks_thread_gets_no_more_than_the_shutdown_timeout(accel):
    body = "threading.Thread(target=save).start(); until('ready0'); sys.exit(3)"
    result = accel("launch", "--shutdown_timeout", 0.3, script(body), code=3)
    assert "last.pt when accel ended it" in report_of(result)


@pytest.mark.parametrize("call", ["upload({})", "os.fork() and os._exit(0); upload({})"])
def test_an_upload_finishes(accel, call):
    with socket.create_server(("127.0.0.1", 0)) as server:
        job = accel.start("launch", *TWO, *PATIENT, script(call.format(server.getsockname()[1])))
        with server.accept()[0] as client:
            assert "uploading to 127.0.0.1:" in read_until(job, "waiting up to")
            assert sum(map(len, iter(lambda: client.recv(1 << 20), b""))) == 1024 << 16
    assert job.wait(60) == 7


@pytest.mark.parametrize("answered", [False, True])
def test_an_upload_finishes_that_is_between_two_parts_or_awaits_its_reply(accel, answered):
    body = """
server = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
while not os.path.exists("go"):
    server.sendall(bytes(1 << 16))
    server.recv(1)
    time.sleep(0.3)
touch("sent")
time.sleep(6000)
"""
    with socket.create_server(("127.0.0.1", 0)) as server:
        job = accel.start("launch", *TWO, *PATIENT, script(body), server.getsockname()[1])
        with server.accept()[0] as client:
            client.recv(1 << 16, socket.MSG_WAITALL)
            client.sendall(b"." * answered)
            Path("ready0").touch()
            assert "uploading to 127.0.0.1:" in read_until(job, "waiting up to")
            Path("go").touch()
            client.sendall(b".")
            assert job.wait(60) == 7 and Path("sent").exists()


def test_a_stream_of_log_lines_is_no_upload(accel):
    body = """
server = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
server.sendall(b"step\\n" * 4000)
touch("ready0")
while True:
    server.sendall(b"step\\n")
    time.sleep(0.01)
"""
    with socket.create_server(("127.0.0.1", 0)) as server:
        job = accel.start("launch", *TWO, *PATIENT, script(body), server.getsockname()[1])
        assert job.wait(60) == 7


@pytest.mark.parametrize("code", [0, 3])
@pytest.mark.parametrize("detached", [False, True])
def test_a_leftover_that_only_sleeps_finishes(accel, code, detached):
    body = f"subprocess.Popen('sleep 1; touch sent', shell=True, start_new_session={detached})"
    result = accel("launch", script(f"{body}; sys.exit({code})"), code=code)
    assert Path("sent").exists() and "ending" not in result.stderr


@pytest.mark.parametrize(
    "pause",
    ["time.sleep(1)", "threading.Event().wait(1)", "import asyncio; asyncio.run(asyncio.sleep(1))"],
)
def test_a_leftover_in_python_finishes(accel, pause):
    script(f"{pause}; touch('sent')")
    accel("launch", "sh", "-c", '"$0" t.py &', sys.executable)
    assert Path("sent").exists()


def test_a_leftover_that_waits_for_another_finishes(accel):
    accel("launch", "sh", "-c", "(sleep 1; echo complete) | sort | tr -d '\\n' | dd of=sent &")
    assert is_complete("sent")


def test_a_leftover_that_works_for_too_long_is_named(accel):
    worker = "touch up; while :; do :; done"
    rank = 'sh -c "$0" uploader --hf_token hunter2 & until [ -e up ]; do sleep 0.01; done'
    said = accel("launch", "-q", "--shutdown_timeout", 0.5, "sh", "-c", rank, worker).stderr
    assert re.search(r"ending pid \d+ \(sh .* uploader .*\), which .* is still working", said)
    assert "hunter2" not in said


def test_an_idle_leftover_is_named_and_not_waited_for(accel):
    job = accel.start("launch", *PATIENT, "sh", "-c", "setsid sleep 6000 &")
    assert "(sleep 6000), which the job left behind and is idle" in job.communicate(timeout=60)[1]
    assert job.returncode == 0


@pytest.mark.torch
def test_the_helpers_of_python_and_torch_end_in_silence(accel):
    body = """
import multiprocessing.resource_tracker, torch
multiprocessing.resource_tracker.ensure_running()
batches = iter(torch.utils.data.DataLoader(range(100), num_workers=2))
next(batches), next(batches)
os._exit(0)
"""
    said = accel("launch", *PATIENT, script(body)).stderr
    assert "left behind" not in said


def test_a_busy_program_behind_a_wrapper_is_not_waited_for(accel):
    script("touch('ready0')\nwhile True: pass")
    job = accel.start("launch", *TWO, *PATIENT, "sh", "-c", '"$0" t.py; exit $?', sys.executable)
    assert "left behind" not in ends_without_waiting(job, 7)


def test_a_hook_that_saves_gets_the_shutdown_timeout_too(accel):
    # accel says nothing while it waits for a hook, so this needs the real clock. The hook has 5 s
    # to open its file, and always sleeps past its timeout.
    hook = "exec 3> copy.pt; sleep 6; printf complete >&3"
    accel("launch", "--hook_timeout", 5, "--on_failure", hook, MISBEHAVE, "exit=3", code=3)
    assert is_complete("copy.pt")


def test_an_upload_that_the_last_hook_leaves_running_finishes(accel):
    accel(
        "launch",
        "--on_failure",
        "(sleep 1; echo sent && touch sent) &",
        MISBEHAVE,
        "exit=3",
        code=3,
    )
    assert Path("sent").exists()


def test_ctrl_c_that_also_ends_the_reader_leaves_the_save_alone(accel):
    body = """
try:
    touch("ready0")
    time.sleep(6000)
except KeyboardInterrupt:
    print("saving", flush=True)
    until("go")
    touch("saved")
"""
    job = accel.start("launch", "--verbose", *PATIENT, script(body))
    wait_for(Path("ready0").exists)
    job.stdout.close()
    job.send_signal(signal.SIGINT)
    read_until(job, "got SIGPIPE")
    Path("go").touch()
    assert "SIGTERM" not in job.stderr.read()
    assert job.wait() == 130 and Path("saved").exists()


WRAPPERS = [
    '"$0" t.py; echo done',
    """trap 'kill $child' TERM; "$0" t.py & child=$!; wait $child; exit 0""",
]


@pytest.mark.parametrize(
    ("observe", "wrapper"), [("0", None), ("1", None), *(("1", each) for each in WRAPPERS)]
)
def test_a_save_that_fails_after_sigterm_fails_the_job(accel, observe, wrapper):
    body = """
signal.signal(signal.SIGTERM, lambda *_: touch("stop"))
touch("ready0")
until("stop")
raise OSError(122, "Disk quota exceeded")
"""
    flags = ["--max_restarts", 1, "--on_failure", 'cp "$ACCEL_REPORT" seen.json']
    program = script(body)
    command = ["sh", "-c", wrapper, sys.executable] if wrapper else [program]
    job = accel.start("launch", *flags, *command, env={"ACCEL_OBSERVE": observe})
    wait_for(Path("ready0").exists)
    job.terminate()
    assert "stopping for SIGTERM, and may not have saved" in job.communicate()[1]
    report = json.loads(Path("seen.json").read_text())
    assert (job.returncode, report["result"], report["final"]) == (1, "failed", True)
    assert "Disk quota exceeded" in report["cause"]["error"]


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("code", [0, 143])
def test_a_good_save_behind_a_wrapper_is_a_clean_stop(accel, wrapper, code):
    script(f"signal.signal(15, lambda *_: sys.exit({code})); touch('ready0'); time.sleep(6000)")
    job = accel.start("launch", "sh", "-c", wrapper, sys.executable)
    wait_for(Path("ready0").exists)
    job.terminate()
    assert "job stopped by SIGTERM" in ends_without_waiting(job, 143)


@pytest.mark.parametrize(("restarts", "code"), [(1, 143), (0, 7)])
def test_sigterm_while_a_failed_attempt_stops(accel, restarts, code):
    flags = [*TWO, *PATIENT, "--verbose", "--max_restarts", restarts]
    job = accel.start(
        "launch", *flags, MISBEHAVE, *PEER_FAILS, "trap=15", "touch=ready0", "await=go"
    )
    assert job.stdout.readline() == "0 got 15\n"
    job.terminate()
    assert "exited with code 7" in let_finish(job, "got SIGTERM")
    assert job.returncode == code


@pytest.mark.parametrize("flags", [(), ("--log_dir", "full")])
def test_the_hook_reads_the_report_although_the_disk_is_full(accel, flags):
    os.mkdir("full")
    mount = 'mount -t tmpfs -o size=64k none full && TMPDIR=$PWD/full exec "$0" "$@"'
    words = [*flags, "--on_failure", 'cp "$ACCEL_REPORT" seen.json']
    rank = ["sh", "-c", "cat /dev/zero > full/data; exit 3"]
    accel("launch", *words, *rank, through=(*unshare("--mount"), "sh", "-c", mount), code=3)
    assert json.loads(Path("seen.json").read_text())["exit_code"] == 3


SAVES_ALL_THE_TIME = """\
import itertools, time, torch
optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
for step in itertools.count(1):
    time.sleep(0.3)
    optimizer.step()
    if step % 5 == 0:
        with open("last.pt", "w") as file:
            time.sleep(0.4)
            file.write("complete")
"""


@pytest.mark.torch
def test_a_training_that_saves_all_the_time_is_stopped_between_two_saves(accel):
    program = write("t.py", SAVES_ALL_THE_TIME)
    job = accel.start("launch", "--cpu", "--num_processes", 1, "--shutdown_timeout", 14, program)
    wait_for(Path("last.pt").exists)
    job.terminate()
    said = job.communicate()[1]
    assert "ending rank 0" not in said and "killing" not in said
    assert job.returncode == 128 + signal.SIGTERM and is_complete()
