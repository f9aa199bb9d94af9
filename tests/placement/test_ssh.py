import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from support.elastic import await_world, end_well
from support.jobs import BIN, MISBEHAVE, gpus, ranks_ready, wait_for, write
from support.live import status_of
from support.network import FORKED, WHERE, built, finish, needs_store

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
    assert plan["warnings"] == [
        "--num_processes 6 is ignored, because the hosts' slots set the number of ranks"
    ]
    assert accel.plan("--hosts", "a:2,b:4", "--num_processes", 6, "t.py")["warnings"] == []


def variables_of(plan):
    """Each rank's variables, without those that only a real run knows."""
    return [{k: v for k, v in rank["env"].items() if v != "<auto>"} for rank in plan["ranks"]]


@pytest.mark.parametrize("flags", [[], ["--gpu_ids", "1,3"], ["--nproc_per_node", 1], ["--cpu"]])
def test_hosts_run_what_they_would_if_started_by_hand(accel, login, flags):
    show = "import json, os; os.write(1, json.dumps(dict(os.environ)).encode() + b'\\n')"
    job = [*flags, "--env", "FAKE_NVML_GPUS", sys.executable, "-Sc", show]
    ranks = ranks_of(accel("launch", "--hosts", "node-0,node-1", *job, env=gpus(4), **login))
    planned = []
    for machine in range(2):
        by_hand = ["--num_machines", 2, "--machine_rank", machine, "--main_process_ip", "10.77.0.1"]
        planned += variables_of(accel.plan(*by_hand, *job, env=gpus(4)))
    assert len(ranks) == len(planned) == {"": 8, "--gpu_ids": 4}.get("".join(flags[:1]), 2)
    for rank, variables in zip(ranks, planned, strict=True):
        assert rank.items() >= variables.items()


def test_ranks_inherit_no_descriptor_of_the_launchers(accel, login):
    show = "import os; print(sorted(os.listdir('/proc/self/fd')))"
    stdout = accel(*BOTH, sys.executable, "-Sc", show, **login).stdout
    assert stdout == "['0', '1', '2', '3']\n" * 2  # The last is the listing's own.


def test_a_host_that_stalls_is_named_at_the_timeout(accel, login):
    write(
        "bin/ssh",
        """
        #!/bin/sh
        case "$*" in *node-1*) exec sleep 600;; esac
        PATH=${PATH#*:} exec ssh "$@"
        """,
    )
    Path("bin/ssh").chmod(0o755)
    env = {"PATH": f"{os.getcwd()}/bin:{os.environ['PATH']}"}
    result = accel(*BOTH, "--rdzv_timeout", 5, MISBEHAVE, "touch=ran", env=env, code=124, **login)
    assert "node-1; gave up at --rdzv_timeout" in result.stderr
    assert not Path("ran").exists()
    wait_for(lambda: not accel.survivors(), "the end of every process")


def test_hosts_end_their_ranks_when_only_ssh_is_cut(accel, login, cluster):
    process = start_waiting(accel, login, "--heartbeat_timeout", 5, MISBEHAVE, "daemon")
    with cluster.cut_off(cluster.login, interface="br0"):
        assert finish([process])[0].returncode == 124
        assert "lost node-" in process.err
        wait_for(lambda: not accel.survivors(), "the end of every process")


def launcher_of(rank):
    """The supervisor of a rank that ran `touch=up{}`, and its front."""
    supervisor = psutil.Process(int(Path(f"up{rank}").read_text())).parent()
    return supervisor, supervisor.parent()


@pytest.mark.parametrize("signals", [[signal.SIGTERM], [signal.SIGINT, signal.SIGINT]])
@pytest.mark.parametrize("frozen", [slice(0, 1), slice(1, 2), slice(0, 2)])
def test_a_frozen_launcher_does_not_outlast_a_stop(accel, login, signals, frozen):
    timeout = 1 if len(signals) == 1 else 600
    process = start_waiting(accel, login, "--shutdown_timeout", timeout, MISBEHAVE, "trap=2")
    for victim in launcher_of(1)[frozen]:
        victim.suspend()
    process.send_signal(signals[0])
    if len(signals) == 2:
        assert process.stdout.readline().endswith("got 2\n")
        process.send_signal(signals[1])
    assert finish([process])[0].returncode == 128 + signals[0]
    assert f"stopped by {signals[0].name}" in process.err
    wait_for(lambda: not accel.survivors(), "the end of every process")


def test_a_reader_that_is_stuck_does_not_outlast_a_stop(accel, login):
    flags = ["--shutdown_timeout", 600, MISBEHAVE, "touch=up{}", "lines=100000000,100"]
    process = accel.start(*BOTH, *flags, **login)
    ranks = map(psutil.Process, ranks_ready(2, "up{}"))
    for rank in ranks:
        wait_for(lambda rank=rank: rank.io_counters().write_chars > 1 << 20, "a backlog")
    process.terminate()
    assert process.wait() == 143
    wait_for(lambda: not accel.survivors(), "the end of every process")


def test_ctrl_c_lets_ranks_save_after_another_host_has_finished(accel, login):
    actions = ["trap=2", "trap=15", "touch=up{}", "0:exit=0", "await=saved"]
    process = accel.start(*BOTH, "--verbose", MISBEHAVE, *actions, **login)
    ranks_ready(2, "up{}")
    while "on node-0: attempt 0: ended" not in process.stderr.readline():
        assert process.poll() is None
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == "1 got 2\n"
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(2)
    Path("saved").touch()
    assert (process.wait(), process.stdout.read()) == (130, "")
    assert "job stopped by SIGINT" in process.stderr.read()


def test_ctrl_z_suspends_the_ranks_on_every_host(accel, login):
    process = accel.start(*BOTH, MISBEHAVE, "touch=up{}", "await=go", process_group=0, **login)
    ranks = list(map(psutil.Process, ranks_ready(2, "up{}")))
    process.send_signal(signal.SIGTSTP)
    wait_for(lambda: all(rank.status() == psutil.STATUS_STOPPED for rank in ranks), "the pause")
    Path("go").touch()
    process.send_signal(signal.SIGCONT)
    assert finish([process])[0].returncode == 0


def test_48_hosts_behind_one_jump_host(accel, login):
    hosts = ",".join(f"behind-{number}" for number in range(48))
    ranks = ranks_of(accel("launch", "--cpu", "--hosts", hosts, *WHERE, **login))
    assert [(rank["RANK"], rank["WORLD_SIZE"]) for rank in ranks] == [
        (str(rank), "48") for rank in range(48)
    ]


def test_a_connection_that_sshd_drops_is_tried_again(accel, login):
    write(
        "bin/ssh",
        """
        #!/bin/sh
        if mkdir first 2>/dev/null || mkdir second 2>/dev/null; then
            echo 'kex_exchange_identification: read: Connection reset by peer' >&2
            exit 255
        fi
        PATH=${PATH#*:} exec ssh "$@"
        """,
    )
    Path("bin/ssh").chmod(0o755)
    env = {"PATH": f"{os.getcwd()}/bin:{os.environ['PATH']}"}
    result = accel(*BOTH, "--quiet", *WHERE, env=env, **login)
    assert (len(ranks_of(result)), result.stderr) == (2, "")


def test_an_exit_code_of_255_is_the_ranks_own(accel, login):
    stderr = accel(*BOTH, MISBEHAVE, "1:exit=255", "sleep", code=255, **login).stderr
    assert "rank 1 (node-1" in stderr
    assert "lost" not in stderr


def test_a_host_whose_only_launcher_freezes_is_lost(accel, login):
    flags = ["--cpu", "--hosts", "node-0:1", "--heartbeat_timeout", 5]
    process = accel.start("launch", *flags, MISBEHAVE, "touch=up{}", "sleep", **login)
    ranks_ready(1, "up{}")
    for victim in launcher_of(0):
        victim.suspend()
    assert finish([process])[0].returncode == 124
    assert "lost node-0: no heartbeat" in process.err
    wait_for(lambda: not accel.survivors(), "the end of every process")


def test_heartbeats_leave_an_open_line_whole(accel, login):
    flags = ["--cpu", "--quiet", "--hosts", "node-0", "--heartbeat_timeout", 5]
    script = "printf 'one ' >&2; sleep 2; echo line >&2"
    assert accel("launch", *flags, "sh", "-c", script, **login).stderr == "one line\n"


def test_a_login_scripts_background_process_holds_nothing_up(accel, login, cluster):
    profile = cluster.folder / ".bashrc"
    before = profile.read_text()
    profile.write_text(f"({MISBEHAVE} await={os.getcwd()}/go &)\n")
    try:
        result = accel(*BOTH, "--quiet", "--heartbeat_timeout", 1e6, MISBEHAVE, "say=ok", **login)
    finally:
        profile.write_text(before)
        Path("go").touch()
    assert (result.stdout, result.stderr) == ("ok\nok\n", "")


def test_a_slow_reader_gets_all_that_ranks_write_while_they_stop(accel, login):
    actions = ["ignore=15", "touch=up{}", "lines=20000,100", "say=saved"]
    process = accel.start(*BOTH, "--shutdown_timeout", 600, MISBEHAVE, *actions, **login)
    ranks_ready(2, "up{}")
    process.terminate()
    output = ""
    while piece := process.stdout.read(50_000):
        output += piece
        time.sleep(0.1)
    assert (process.wait(), output.count("\n"), output.count("saved")) == (143, 40_002, 2)


def test_the_job_is_seen_from_where_it_was_started(accel, cluster, login):
    process = start_waiting(accel, login, MISBEHAVE, "say=rank {}")
    for machine in cluster.machines:
        status = status_of(accel, through=machine.enter)
        assert [(rank["host"], rank["last_output"]) for rank in status["ranks"]] == [
            ("node-0", "rank 0"),
            ("node-1", "rank 1"),
        ]
        assert status["id"] == status_of(accel, process.pid, **login)["id"]
    with cluster.cut_off(cluster.nodes[0]):
        status = status_of(accel, **login)
    assert [rank["state"] for rank in status["ranks"]] == ["unknown", "running"]
    process.terminate()
    finish([process])


def test_each_host_preloads(accel, login):
    words = ["--preload", "--python", sys.executable, write("train.py", FORKED)]
    assert accel(*BOTH, *words, **login).stdout.split() == ["2"] * 2


def test_a_host_beyond_the_count_is_a_spare(accel, login):
    script = """
        echo $RANK/$WORLD_SIZE/$TORCHELASTIC_RESTART_COUNT > at.$(hostname)
        echo $PPID > launcher.$(hostname)
        until [ -e done ]; do sleep 0.02; done
    """
    hosts = ["--hosts", "node-0,nowhere.invalid,node-1,localhost", "--nnodes", 2]
    job = accel.start("launch", "--cpu", *hosts, "--max_restarts", 1, "sh", "-c", script, **login)
    await_world(0, "node-0", "node-1")
    assert len(status_of(accel, job.pid, **login)["ranks"]) == 2
    os.kill(int(Path("launcher.node-1").read_text()), signal.SIGKILL)
    await_world(1, "node-0", "login")
    end_well(job)
    assert "the job continues without nowhere.invalid" in job.err
    assert job.err.count("waits as a spare") == job.err.count("restart 1 of 1") == 1


def test_a_job_is_stopped_and_remembered_where_it_was_started(accel, login):
    job = start_waiting(accel, login, "--max_restarts", 2, MISBEHAVE)
    job_id = status_of(accel, job.pid, **login)["id"]
    accel("stop", job_id, **login)
    assert finish([job])[0].returncode == 143
    status = status_of(accel, job_id, **login)
    assert (status["state"], status["exit_code"]) == ("stopped", 143)
    assert [rank["host"] for rank in status["ranks"]] == ["node-0", "node-1"]
