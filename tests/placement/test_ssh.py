import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from support.jobs import BIN, MISBEHAVE, wait_for, write
from support.network import WHERE, built, finish, needs_store

pytestmark = needs_store

BOTH = ["launch", "--cpu", "--hosts", "node-0,node-1"]


def ranks_of(result):
    return sorted(map(json.loads, result.stdout.splitlines()), key=lambda rank: int(rank["RANK"]))


def start_waiting(accel, login, *flags):
    process = accel.start(*BOTH, *flags, "touch=up{}", "sleep", **login)
    wait_for(lambda: Path("up0").exists() and Path("up1").exists(), "the ranks")
    return process


def test_a_hostfile_starts_every_machine_in_this_folder(accel, login):
    write("hosts", "alias-0 slots=1  # known only to ssh\nroot@node-1 slots=2\n")
    write("config.yaml", "use_cpu: true\nmixed_precision: bf16\nmain_process_ip: 10.77.0.99\n")
    result = accel("launch", "--config_file", "config.yaml", "--hostfile", "hosts", *WHERE, **login)
    ranks = ranks_of(result)
    assert [rank["host"] for rank in ranks] == ["node-0", "node-1", "node-1"]
    for rank in ranks:
        assert (rank["WORLD_SIZE"], rank["MASTER_ADDR"]) == ("3", "10.77.0.1")
        assert (rank["PWD"], rank["ACCELERATE_MIXED_PRECISION"]) == (os.getcwd(), "bf16")
    assert len(result.stderr.splitlines()) == 1


def test_this_machine_needs_no_ssh(accel, login):
    ranks = ranks_of(accel("launch", "--cpu", "--hosts", "localhost,node-1:2", *WHERE, **login))
    assert [rank["host"] for rank in ranks] == ["login", "node-1", "node-1"]
    assert {rank["MASTER_ADDR"] for rank in ranks} == {"10.77.0.254"}


def test_arguments_arrive_byte_for_byte(accel, login):
    words = ["", "two words", "'\"\\", "$(touch pwned) `id` ;*", "a\nb", "\udcff", "x" * 100_000]
    show = "import json, sys; print(json.dumps(sys.argv[1:]))"
    result = accel(*BOTH, sys.executable, "-Sc", show, *words, **login)
    assert list(map(json.loads, result.stdout.splitlines())) == [words, words]


def test_only_allowed_variables_travel_and_none_on_a_command_line(accel, login):
    variables = {"NCCL_DEBUG": "value-1", "ASKED": "value-2", "HF_TOKEN": "value-3"}
    script = "echo $NCCL_DEBUG,$ASKED,$HF_TOKEN; touch up$RANK; exec $0 await=go"
    flags = ["--env", "ASKED", "sh", "-c", script, MISBEHAVE]
    process = accel.start(*BOTH, *flags, env=variables, **login)
    wait_for(lambda: Path("up0").exists() and Path("up1").exists(), "the ranks")
    lines = [" ".join(other.info["cmdline"] or []) for other in psutil.process_iter(["cmdline"])]
    Path("go").touch()
    assert finish([process])[0].out == "value-1,value-2,\n" * 2
    assert not [line for line in lines if "value-1" in line or "value-2" in line]


def test_output_comes_back_whole_and_apart(accel, login):
    result = accel(*BOTH, "--quiet", MISBEHAVE, "lines=3000,500", "err=e{}", **login)
    lines = result.stdout.splitlines()
    assert (len(lines), {len(line) for line in lines}) == (6000, {499})
    assert sorted(result.stderr.splitlines()) == ["e0", "e1"]


def test_a_closed_reader_ends_the_job_quietly(accel, login):
    process = accel.start(*BOTH, "--quiet", MISBEHAVE, "lines=100000000,100", **login)
    process.stdout.readline()
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (141, "")


def test_reports_and_warnings_are_shown_once(accel, login):
    flags = ["--max_restarts", 1, "--monitor_interval", 1, MISBEHAVE, "1:exit=7", "sleep"]
    stderr = accel(*BOTH, *flags, code=7, **login).stderr
    assert stderr.count("rank 1 (node-1") == 2
    assert stderr.count("restart 1 of 1") == 1
    assert stderr.count("--monitor_interval has no effect") == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stop_signal_reaches_every_rank(accel, login, number):
    process = start_waiting(accel, login, MISBEHAVE)
    process.send_signal(number)
    assert finish([process])[0].returncode == 128 + number
    assert process.err.count(signal.Signals(number).name) == 1


def test_killing_the_first_launcher_ends_all(accel, login):
    process = start_waiting(accel, login, MISBEHAVE, "daemon")
    process.kill()
    finish([process])
    wait_for(lambda: not accel.survivors(), "the end of every process")


def test_a_dropped_connection_names_its_host(accel, login):
    process = start_waiting(accel, login, MISBEHAVE)
    family = psutil.Process(process.pid).children(recursive=True)
    (ssh,) = [child for child in family if "node-1" in child.cmdline()]
    ssh.kill()
    assert finish([process])[0].returncode == 124
    assert "lost node-1" in process.err
    wait_for(lambda: not accel.survivors(), "the end of every process")


def test_an_unreachable_host_is_named_before_anything_starts(accel, login):
    flags = ["--cpu", "--hosts", "node-0,10.77.0.254", MISBEHAVE, "touch=ran"]
    stderr = accel("launch", *flags, code=124, **login).stderr
    assert "cannot reach 10.77.0.254" in stderr
    assert "Connection refused" in stderr
    assert not Path("ran").exists()


@pytest.fixture
def hide(cluster):
    """Makes a folder look empty on node-1."""
    hidden = []

    def cover(folder):
        cluster.nodes[1].shell(f"mount -t tmpfs none {folder}")
        hidden.append(folder)

    yield cover
    for folder in hidden:
        cluster.nodes[1].shell(f"umount -l {folder}")


def test_a_host_without_accel_is_named(accel, login, hide):
    hide(BIN)
    assert "accel is not installed on node-1" in accel(*BOTH, MISBEHAVE, code=127, **login).stderr


def test_what_one_host_lacks_is_said_with_its_name(accel, login, hide):
    write("code/train.py", "")
    hide(Path("code").resolve())
    stderr = accel(*BOTH, "code/train.py", code=None, **login).stderr
    assert "on node-1: " in stderr
    assert "code/train.py" in stderr
    assert "SIGTERM" not in stderr


def test_deepspeeds_hostfile_and_filter(accel, login):
    write("hosts", "node-0 slots=2\nnode-1 slots=2\nabsent slots=2\n")
    flags = ["--use_deepspeed", "--deepspeed_hostfile", "hosts"]
    flags += ["--deepspeed_exclusion_filter", "absent@node-0:1"]
    ranks = ranks_of(accel("launch", *flags, *WHERE, **login))
    assert [rank["host"] for rank in ranks] == ["node-0", "node-1", "node-1"]


def test_accel_test(accel, login):
    built("accel-check")
    accel("test", "--cpu", "--hosts", "node-0,node-1", "--num_processes", 2, **login)


def test_a_dry_run_connects_to_nothing_and_shows_no_value(accel):
    plan = accel.plan(
        "--hosts", "a:2,b", "--env", "KEY", "t.py", env={"KEY": "hush", "PATH": "/none"}
    )
    first, second = plan["hosts"]
    assert first["argv"][0] == "ssh"
    assert first["argv"][-3:-1] == ["--", "a"]
    assert first["settings"] == {"num_machines": "2", "machine_rank": "0", "nproc_per_node": "2"}
    assert "KEY" in second["variables"]
    assert "hush" not in json.dumps(plan)


def test_a_count_that_slots_overrule_is_mentioned(accel):
    plan = accel.plan("--hosts", "a:2,b", "--num_processes", 6, "t.py")
    assert plan["warnings"] == ["--num_processes 6 is overruled by the hosts' slots"]
    assert accel.plan("--hosts", "a:2,b:4", "--num_processes", 6, "t.py")["warnings"] == []
