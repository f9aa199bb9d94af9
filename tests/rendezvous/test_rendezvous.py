"""The rendezvous of a fixed number of launchers, which all run on loopback."""

import contextlib
import json
import os
import shutil
import signal
import socket
import struct
import sys
from pathlib import Path

import psutil
import pytest

from support.jobs import ACCEL, BUILD, MISBEHAVE, wait_for, write
from support.network import FORKED, SHORT_TIMEOUT, WHERE, codes, finish, free_port, needs_store

pytestmark = needs_store


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def machine(accel, port):
    def start(rank, count, *args, address="127.0.0.1", **options):
        layout = ["--num_machines", count, "--machine_rank", rank]
        endpoint = ["--main_process_ip", address, "--main_process_port", port]
        return accel.start("launch", "--cpu", *layout, *endpoint, *args, **options)

    return start


def places(processes):
    assert set(codes(processes)) == {0}, [process.err for process in processes]
    ranks = [json.loads(line) for process in processes for line in process.out.splitlines()]
    return sorted(ranks, key=lambda rank: int(rank["RANK"]))


def column(ranks, name):
    return [int(rank[name]) for rank in ranks]


def await_ranks(count):
    wait_for(lambda: all(Path(f"up{rank}").exists() for rank in range(count)), "the ranks")


def read_until(process, words):
    for line in process.stderr:
        if words in line:
            return
    pytest.fail(f"accel never said '{words}'")


def report(process):
    return process.err.split("\n", 1)[1]


def test_machines_start_in_any_order_with_their_own_counts(machine):
    counts = {2: 3, 1: 3, 0: 2}
    started = [machine(r, 3, "--nproc_per_node", n, *WHERE) for r, n in counts.items()]
    ranks = places(finish(started))
    assert column(ranks, "RANK") == list(range(8))
    assert column(ranks, "LOCAL_RANK") == [0, 1, 0, 1, 2, 0, 1, 2]
    assert column(ranks, "GROUP_RANK") == [0, 0, 1, 1, 1, 2, 2, 2]
    assert column(ranks, "LOCAL_WORLD_SIZE") == [2, 2, 3, 3, 3, 3, 3, 3]
    assert set(column(ranks, "WORLD_SIZE")) == {8}
    assert len({(rank["MASTER_ADDR"], rank["MASTER_PORT"]) for rank in ranks}) == 1


def test_c10d_hands_out_ranks_and_finds_a_host(accel, port):
    flags = ["--nnodes=4", "--rdzv-backend=c10d", f"--rdzv-endpoint=localhost:{port}"]
    started = [accel.start("launch", "--cpu", *flags, "--rdzv-id=x", *WHERE) for _ in range(4)]
    ranks = places(finish(started))
    assert column(ranks, "RANK") == [0, 1, 2, 3]
    assert {rank["TORCHELASTIC_RUN_ID"] for rank in ranks} == {"x"}


def test_forty_launchers_form_one_job(machine):
    started = [machine(rank, 40, "sh", "-c", "echo $RANK/$WORLD_SIZE") for rank in range(40)]
    assert [process.out for process in finish(started)] == [f"{n}/40\n" for n in range(40)]


def test_jobs_follow_one_another_on_one_port(machine):
    def three_jobs(rank):
        loop = 'for job in 1 2 3; do "$@" || exit; done'
        return machine(rank, 2, "sh", "-c", "echo $WORLD_SIZE", through=["sh", "-c", loop, "sh"])

    assert [process.out for process in finish([three_jobs(0), three_jobs(1)])] == ["2\n2\n2\n"] * 2


def test_a_missing_machine_is_shown_and_then_given_up_on(machine):
    started = [machine(rank, 4, MISBEHAVE) for rank in (0, 1, 3)]
    for process in started:
        read_until(process, "3 of 4 machines here, waiting for 2")
    started.append(machine(2, 4, MISBEHAVE))
    assert codes(finish(started)) == [0] * 4

    started = [machine(rank, 4, MISBEHAVE) for rank in (0, 1)]
    read_until(started[0], "2 of 4 machines here, waiting for 2-3")
    started.append(machine(3, 4, "--rdzv_timeout", SHORT_TIMEOUT, MISBEHAVE))
    assert codes(finish(started)) == [124] * 3
    for process in started:
        assert "3 of 4 machines here, waiting for 2; gave up" in process.err


def test_a_missing_machine_0_is_named(machine, port):
    (process,) = finish([machine(1, 2, "--rdzv_conf", "join_timeout=0.5", MISBEHAVE)])
    assert process.returncode == 124
    assert f"waiting for machine 0 at 127.0.0.1:{port}: connection refused" in process.err


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ((0, 2), "two launchers claim machine_rank 0"),
        ((1, 3), "num_machines is 2 on machine 0"),
        ((1, 2, "--num_processes", 6), "num_processes is 4 on machine 0"),
        ((1, 2, "--nproc_per_node", 3), "the machines have 2 + 3 = 5 ranks"),
        ((1, 2, "--mixed_precision", "bf16"), "mixed_precision is no on machine 0"),
        ((1, 2, "--max_restarts", 1), "max_restarts is 0 on machine 0"),
    ],
)
def test_machines_that_disagree_all_refuse(machine, second, words):
    worker = [MISBEHAVE, "touch=ran"]
    started = finish([machine(0, 2, "--num_processes", 4, *worker), machine(*second, *worker)])
    assert codes(started) == [2, 2]
    assert all(words in process.err for process in started)
    assert not Path("ran").exists()


def test_strangers_are_turned_away_and_harm_nothing(machine, port):
    worker = ["--rdzv_id", "ours", MISBEHAVE, "touch=up{}", "await=go"]
    first = machine(0, 2, *worker)
    read_until(first, "1 of 2 machines here")
    for junk in (b"", b"GET / HTTP/1.1\r\n\r\n", b"\x00\xce\xf7\x85\x3c\x01" + b"\xff" * 64):
        with socket.create_connection(("127.0.0.1", port)) as stray:
            stray.sendall(junk)
    others = finish([machine(rank, 2, "--rdzv_id", "\x1b[2Jtheirs", MISBEHAVE) for rank in (0, 1)])
    assert codes(others) == [2, 2]
    assert all(
        "that endpoint belongs to the job 'ours', not 'theirs'" in other.err for other in others
    )

    second = machine(1, 2, *worker)
    await_ranks(2)
    (late,) = finish([machine(1, 2, *worker)])
    assert late.returncode == 2
    assert "already has all its machines" in late.err
    Path("go").touch()
    assert codes(finish([first, second])) == [0, 0]


def test_a_launcher_that_dies_halfway_through_a_message_blocks_nobody(machine, port):
    first = machine(0, 2, MISBEHAVE)
    read_until(first, "1 of 2 machines here")
    key = b"accel/tickets"
    take_ticket = struct.pack(f"=BIBQ{len(key)}sq", 0, 0x3C85F7CE, 4, len(key), key, 1)
    with socket.create_connection(("127.0.0.1", port)) as dying:
        dying.sendall(take_ticket)
        assert dying.recv(8)
    assert codes(finish([first, machine(1, 2, MISBEHAVE)])) == [0, 0]


@pytest.mark.parametrize(
    "greeting",
    [
        {"from": "", "body": [0, {"protocol": 6, "token": "t", "name": "machine 0 (a)"}]},
        {"type": "greeting", "body": {"from": "", "version": 999, "name": "machine 0 (a)"}},
    ],
    ids=["accel 0.2", "a later accel"],
)
def test_the_store_of_another_version_is_reported(machine, port, greeting):
    first = machine(0, 2, MISBEHAVE)
    read_until(first, "1 of 2 machines here")
    key, value = b"accel/greeting", json.dumps(greeting).encode()
    set_greeting = struct.pack(
        f"=BIBQ{len(key)}sQ{len(value)}s", 0, 0x3C85F7CE, 1, len(key), key, len(value), value
    )
    with socket.create_connection(("127.0.0.1", port)) as store:
        # The reply to a request for the number of keys shows that the greeting has been set.
        store.sendall(set_greeting + b"\x07")
        assert store.recv(8)
    (second,) = finish([machine(1, 2, MISBEHAVE)])
    assert second.returncode == 2
    assert "seems to run another version of accel" in second.err
    first.terminate()
    finish([first])


def test_a_failure_stops_every_machine_with_one_report(machine):
    worker = [MISBEHAVE, "touch=up{}", "2:await=up0", "2:await=up1", "2:err=boom", "2:exit=7"]
    started = finish([machine(rank, 3, *worker, "sleep") for rank in range(3)])
    assert codes(started) == [7] * 3
    assert "rank 2" in report(started[0])
    assert "boom" in report(started[0])
    assert report(started[1]) == report(started[0])
    assert started[2].err.endswith(report(started[0]))


def test_a_signal_to_one_machine_stops_all(machine):
    started = [machine(rank, 2, MISBEHAVE, "touch=up{}", "sleep") for rank in range(2)]
    await_ranks(2)
    started[1].terminate()
    assert codes(finish(started)) == [143, 143]
    assert report(started[0]) == report(started[1])


def test_a_signal_during_the_rendezvous_stops_those_that_came(machine):
    started = [machine(rank, 3, MISBEHAVE) for rank in range(2)]
    read_until(started[1], "2 of 3 machines here")
    started[1].send_signal(signal.SIGINT)
    assert codes(finish(started)) == [130, 130]
    assert "left the job: stopped by SIGINT" in started[0].err


def test_a_machine_that_is_done_waits_for_the_others_result(machine):
    started = [
        machine(rank, 2, "--verbose", MISBEHAVE, "1:await=go", "1:exit=5") for rank in range(2)
    ]
    read_until(started[0], "attempt 0: ended")
    Path("go").touch()
    assert codes(finish(started)) == [5, 5]


@pytest.mark.parametrize("refuser", [0, 2])
def test_a_launcher_that_refuses_its_plan_stops_the_others(machine, refuser):
    others = [machine(rank, 3, "--verbose", MISBEHAVE) for rank in range(3) if rank != refuser]
    for other in others:
        read_until(other, "2 of 3 machines here" if refuser else "attempt 0: joining")
    (own,) = finish([machine(refuser, 3, "./absent")])
    assert own.err.count("cannot find the program") == 1
    assert codes([own, *finish(others)]) == [127] * 3
    for other in others:
        assert f"machine {refuser} (" in other.err
        assert "refused to start: cannot find the program './absent'" in other.err


def test_a_launcher_with_an_unknown_flag_stops_the_others(machine):
    first = machine(0, 2, MISBEHAVE)
    read_until(first, "1 of 2 machines here")
    assert codes(finish([machine(1, 2, "--bogus", MISBEHAVE), first])) == [2, 2]
    assert "refused to start: unknown flag '--bogus'" in first.err


def test_restarts_are_agreed(machine):
    script = """
        echo $TORCHELASTIC_RESTART_COUNT $MASTER_PORT $WORLD_SIZE
        touch up$RANK.$TORCHELASTIC_RESTART_COUNT
        [ $TORCHELASTIC_RESTART_COUNT = 2 ] && exit
        [ $RANK = $TORCHELASTIC_RESTART_COUNT ] || exec sleep 1000
        until [ -e up$((1 - RANK)).$RANK ]; do sleep 0.01; done
        exit 3
    """
    started = finish([machine(r, 2, "--max_restarts", 2, "sh", "-c", script) for r in range(2)])
    assert codes(started) == [0, 0]
    assert started[0].out == started[1].out
    attempts, ports, sizes = zip(*map(str.split, started[0].out.splitlines()), strict=True)
    assert (attempts, sizes) == (("0", "1", "2"), ("2",) * 3)
    assert ports[0] != ports[1] != ports[2]


@pytest.mark.parametrize("victim", [0, 1])
def test_a_frozen_launcher_is_lost(machine, victim):
    worker = ["--heartbeat_timeout", SHORT_TIMEOUT, MISBEHAVE, "touch=up{}", "sleep"]
    started = [machine(rank, 2, *worker) for rank in range(2)]
    await_ranks(2)
    (supervisor,) = psutil.Process(started[victim].pid).children()
    supervisor.suspend()
    (survivor,) = finish([started[1 - victim]])
    supervisor.resume()
    assert survivor.returncode == 124
    assert f"lost machine {victim}" in survivor.err
    assert codes(finish([started[victim]])) == [124]


def test_a_job_that_is_suspended_whole_goes_on(accel, machine):
    worker = ["--heartbeat_timeout", 5, MISBEHAVE, "touch=up{}", "await=go", "sleep=0.5"]
    started = [machine(rank, 2, *worker) for rank in range(2)]
    await_ranks(2)
    everyone = accel.survivors()
    for process in everyone:
        process.suspend()
    psutil.wait_procs(everyone[:1], timeout=6)
    for process in everyone:
        process.resume()
    Path("go").touch()
    assert codes(finish(started)) == [0, 0]


def test_the_stores_death_is_not_blamed_on_a_rank(machine, port):
    started = [machine(rank, 2, MISBEHAVE, "touch=up{}", "sleep") for rank in range(2)]
    await_ranks(2)
    family = psutil.Process(started[0].pid).children(recursive=True)
    (store,) = [child for child in family if child.cmdline()[-2:] == ["127.0.0.1", str(port)]]
    store.kill()
    assert codes(finish(started)) == [124, 124]
    assert "the process that hosts the rendezvous store" in started[0].err
    assert "lost machine 0" in started[1].err


def count_keys(port):
    """Returns how many keys the store holds, by asking it in c10d's own protocol."""
    with socket.create_connection(("127.0.0.1", port)) as store:
        store.sendall(struct.pack("=BIB", 0, 0x3C85F7CE, 7))
        return struct.unpack("=q", store.recv(8, socket.MSG_WAITALL))[0]


def test_status_requests_leave_nothing_in_the_store(accel, machine, port):
    worker = ["--heartbeat_timeout", 10_000, MISBEHAVE, "touch=up{}", "await=go"]
    started = [machine(rank, 2, *worker) for rank in range(2)]
    await_ranks(2)
    accel("status", started[0].pid)
    before = min(count_keys(port) for _ in range(5))
    for turn in range(40):
        accel("status", started[turn % 2].pid)
    # The suspended launcher replies only after the asking launcher has stopped waiting.
    (supervisor,) = psutil.Process(started[1].pid).children()
    supervisor.suspend()
    finish([accel.start("status", started[0].pid) for _ in range(10)])
    supervisor.resume()
    accel("status", started[0].pid)
    wait_for(lambda: count_keys(port) <= before, "the store to shrink")
    Path("go").touch()
    assert codes(finish(started)) == [0, 0]


def test_restarts_leave_nothing_in_the_store(machine, port):
    script = """
        case $TORCHELASTIC_RESTART_COUNT in 1|5) ;; *) exit 3; esac
        touch up$RANK; until [ -e go$TORCHELASTIC_RESTART_COUNT ]; do sleep 0.02; done
        [ $TORCHELASTIC_RESTART_COUNT = 5 ]
    """
    started = [machine(rank, 2, "--max_restarts", 5, "sh", "-c", script) for rank in range(2)]
    await_ranks(2)
    before = count_keys(port)
    for rank in range(2):
        Path(f"up{rank}").unlink()
    Path("go1").touch()
    await_ranks(2)
    wait_for(lambda: count_keys(port) <= before, "the store to shrink")
    Path("go5").touch()
    assert codes(finish(started)) == [0, 0]


@pytest.fixture
def launcher_alone(tmp_path):
    """Returns the command prefix that runs a copy of accel with no accel-store beside it."""
    (tmp_path / "bin").mkdir()
    shutil.copy(ACCEL, tmp_path / "bin")
    (tmp_path / "share").symlink_to(BUILD / "share")
    return ["sh", "-c", f'shift; exec {tmp_path}/bin/accel "$@"', "sh"]


def test_python_hosts_the_store_where_accel_store_is_missing(machine, launcher_alone):
    flags = ["--python", sys.executable, *WHERE]
    started = [machine(rank, 2, *flags, through=launcher_alone) for rank in range(2)]
    assert column(places(finish(started)), "WORLD_SIZE") == [2, 2]


def test_the_fork_server_hosts_the_store(machine, launcher_alone):
    flags = ["--verbose", "--preload", "--python", sys.executable, write("train.py", FORKED)]
    first, second = finish([machine(rank, 2, *flags, through=launcher_alone) for rank in range(2)])
    assert (first.out, second.out) == ("2\n", "2\n"), first.err
    assert [each.err.count("was forked from the fork server") for each in (first, second)] == [2, 1]


def test_a_python_without_torch_is_explained(machine, launcher_alone):
    write("shadow/torch.py", "raise ModuleNotFoundError(\"No module named 'torch'\")")
    flags = ["--python", sys.executable, "--env", f"PYTHONPATH={os.getcwd()}/shadow", MISBEHAVE]
    (process,) = finish([machine(0, 2, *flags, through=launcher_alone)])
    assert process.returncode == 2
    assert "No module named 'torch'" in process.err
    assert "install accel-store" in process.err


@contextlib.contextmanager
def occupied(port):
    with socket.create_server(("127.0.0.1", port)):
        yield


def test_a_busy_port_is_replaced_on_one_machine_and_refused_on_several(machine, port):
    with occupied(port):
        (alone,) = finish([machine(0, 1, "--num_processes", 2, *WHERE)])
        (first,) = finish([machine(0, 2, MISBEHAVE)])
    assert port not in column(places([alone]), "MASTER_PORT")
    assert f"port {port} is in use" in alone.err
    assert first.returncode == 2
    assert f"cannot listen on 127.0.0.1:{port}" in first.err


def test_port_0_is_any_port_on_one_machine_and_refused_on_several(machine):
    alone, first = finish(
        [machine(0, n, "--main_process_port", 0, "--num_processes", 2, *WHERE) for n in (1, 2)]
    )
    assert 0 not in column(places([alone]), "MASTER_PORT")
    assert first.returncode == 2
    assert "port 0 picks a random free port" in first.err


def test_kubeflow_variables_lay_the_job_out(accel, port):
    def pod(rank):
        layout = {"NNODES": 2, "NODE_RANK": rank, "NPROC_PER_NODE": 2}
        layout |= {"MASTER_ADDR": "localhost", "MASTER_PORT": port}
        variables = {f"PET_{name}": str(value) for name, value in layout.items()}
        # The operator also sets these, for pods that are ranks themselves.
        variables |= {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_PORT": str(port)}
        return accel.start("launch", "--cpu", *WHERE, env=variables)

    ranks = places(finish([pod(0), pod(1)]))
    assert column(ranks, "RANK") == [0, 1, 2, 3]
    assert set(column(ranks, "WORLD_SIZE")) == {4}
