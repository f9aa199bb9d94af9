"""The rendezvous across three machines, which are made of network namespaces."""

import json
import re
from pathlib import Path

import psutil
import pytest

from support.jobs import MISBEHAVE, wait_for, write
from support.live import STRAGGLING, status_of, status_when
from support.network import (
    SHORT_TIMEOUT,
    WHERE,
    built,
    codes,
    finish,
    needs_store,
    open_network,
    tool,
)

pytestmark = needs_store

WAITER = ["--heartbeat_timeout", SHORT_TIMEOUT, MISBEHAVE, "touch=up{}", "sleep"]


@pytest.fixture(scope="module")
def shared_network(tmp_path_factory):
    with open_network(tmp_path_factory.mktemp("network"), 3) as network:
        yield network


@pytest.fixture
def network(shared_network):
    """No name resolves, unless the test says so."""
    for node in shared_network.nodes:
        node.know({})
    return shared_network


@pytest.fixture
def everywhere(accel, network):
    def start(*args, address="10.77.0.1", command="launch", ranks=(0, 1, 2), env=None):
        flags = [command, "--cpu", "--num_machines", 3, "--main_process_ip", address]
        return [
            accel.start(*flags, "--machine_rank", rank, *args, through=node.enter, env=env)
            for rank, node in zip(ranks, network.nodes, strict=False)
        ]

    return start


def await_ranks():
    wait_for(lambda: all(Path(f"up{rank}").exists() for rank in range(3)), "the ranks")


def seen(processes, name):
    assert codes(processes) == [0] * len(processes), [process.err for process in processes]
    return [json.loads(process.out)[name] for process in processes]


def test_train_runs_across_three_machines(everywhere):
    started = finish(everywhere(built("train"), "--epochs", 1))
    assert codes(started) == [0] * 3, started[0].err
    assert "world size 3" in started[0].out
    assert "test accuracy" in started[0].out


def test_accel_test_passes_across_three_machines(everywhere):
    built("accel-check")
    started = finish(everywhere("--num_processes", 3, command="test"))
    assert codes(started) == [0] * 3, started[0].err
    assert re.search(r"^pairs +ok +3 pairs", started[0].out, re.M)


def test_accel_test_names_a_slow_machine(everywhere, network):
    built("accel-check")
    network.nodes[1].shell(
        f"{tool('tc')} qdisc add dev fabric root tbf rate 4mbit burst 16k latency 2s"
    )
    try:
        started = finish(everywhere("--num_processes", 3, command="test"))
    finally:
        network.nodes[1].shell("tc qdisc del dev fabric root")
    assert codes(started) == [1] * 3
    assert re.search(r"^pairs +FAILED +machine 1 \(node-1\) is slow[^;]*$", started[0].out, re.M)
    assert "rank 1 (node-1" in started[2].err


@pytest.mark.parametrize("worker", ["native", "python"])
def test_accel_test_names_a_cut_link(everywhere, network, worker):
    built("accel-check")
    network.nodes[1].shell("ip route add prohibit 10.77.0.3")
    try:
        started = finish(everywhere("--worker", worker, "--check_timeout", 20, command="test"))
    finally:
        network.nodes[1].shell("ip route del prohibit 10.77.0.3")
    assert codes(started) == [1] * 3
    assert "link between machine 1 (node-1) and machine 2 (node-2) is down" in started[0].out


def test_the_store_listens_on_its_address_alone(everywhere, network):
    started = everywhere(MISBEHAVE, "touch=up{}", "await=go")
    await_ranks()
    assert network.nodes[0].listens_on() == ["10.77.0.1:29500"]
    Path("go").touch()
    assert codes(finish(started)) == [0] * 3


def test_a_cpp_workers_store_listens_on_master_addr_alone(everywhere, network):
    started = everywhere("--num_processes", 3, built("train"), "--epochs", 10**6)
    # The launchers' store, the workers' store and Gloo.
    wait_for(lambda: len(network.nodes[0].listens_on()) >= 3, "the ranks to connect")
    listening = network.nodes[0].listens_on()
    started[0].terminate()
    finish(started)
    assert {each.rpartition(":")[0] for each in listening} == {"10.77.0.1"}


@pytest.mark.parametrize("own_view", [{"node-0": "127.0.1.1"}, {}])
def test_a_name_that_misleads_its_own_machine(everywhere, network, own_view):
    for node in network.nodes:
        node.know({"node-0": "10.77.0.1"})
    network.nodes[0].know(own_view)
    started = finish(everywhere(*WHERE, address="node-0"))
    assert seen(started, "MASTER_ADDR") == ["10.77.0.1"] * 3
    assert seen(started, "GLOO_SOCKET_IFNAME") == ["fabric"] * 3
    assert seen(started, "NCCL_SOCKET_IFNAME") == ["=fabric"] * 3


def test_a_name_that_resolves_late_is_waited_for(everywhere, network):
    started = everywhere(*WHERE, address="node-0")
    assert any("the name does not resolve" in line for line in started[1].stderr)
    network.share_names()
    assert seen(finish(started), "RANK") == ["0", "1", "2"]


def test_the_users_interface_is_kept(everywhere):
    started = finish(everywhere(*WHERE, env={"NCCL_SOCKET_IFNAME": "^decoy"}))
    assert seen(started, "NCCL_SOCKET_IFNAME") == ["^decoy"] * 3


def test_nccls_own_choice_stands(everywhere, network):
    def chosen(**env):
        return [
            json.loads(each.out).get("NCCL_SOCKET_IFNAME")
            for each in finish(everywhere(*WHERE, env=env))
        ]

    assert chosen(NCCL_CONF_FILE=write("a.conf", "NCCL_SOCKET_IFNAME=decoy\n")) == [None] * 3
    network.nodes[1].shell(
        "ip link add ib0 type veth peer name peer0; ip addr add 10.88.0.1/24 dev ib0;"
        "ip link set ib0 up; ip link set peer0 up"
    )
    try:
        unrelated = write("b.conf", "#NCCL_SOCKET_IFNAME=decoy\nNCCL_DEBUG=WARN\n")
        assert chosen(NCCL_CONF_FILE=unrelated) == ["=fabric", None, "=fabric"]
    finally:
        network.nodes[1].shell("ip link del ib0")


def test_ipv6(everywhere):
    started = finish(everywhere(*WHERE, address="fd77::1"))
    assert seen(started, "MASTER_ADDR") == ["fd77::1"] * 3
    assert seen(started, "GLOO_SOCKET_IFNAME") == ["fabric"] * 3


def test_c10d_is_hosted_by_the_machine_that_has_the_endpoint(accel, network):
    flags = ["--cpu", "--nnodes", 3, "--rdzv_backend", "c10d", "--rdzv_endpoint", "10.77.0.3"]
    started = finish(
        [accel.start("launch", *flags, *WHERE, through=n.enter) for n in network.nodes]
    )
    assert sorted(seen(started, "RANK")) == ["0", "1", "2"]
    assert seen(started, "MASTER_ADDR") == ["10.77.0.3"] * 3


def test_local_addr_is_where_rank_0_is_reached(accel, network):
    flags = ["--cpu", "--nnodes", 3, "--master_addr", "10.77.0.1"]
    started = [
        accel.start(
            "launch",
            *flags,
            "--node_rank",
            n,
            "--local_addr",
            at.address6,
            *WHERE,
            through=at.enter,
        )
        for n, at in enumerate(network.nodes)
    ]
    assert seen(finish(started), "MASTER_ADDR") == ["fd77::1"] * 3


def test_one_config_copied_to_every_machine_is_refused(everywhere):
    started = finish(everywhere(MISBEHAVE, ranks=(0, 0)))
    assert codes(started) == [2, 2]
    for process in started:
        assert "two launchers claim machine_rank 0, on node-0 and on node-1" in process.err


def test_a_cut_link(everywhere, network):
    started = everywhere(*WAITER)
    await_ranks()
    with network.cut_off(network.nodes[2]):
        finish(started)
    assert codes(started) == [124] * 3
    assert "lost machine 2 (node-2)" in started[0].err
    assert "lost machine 2 (node-2)" in started[1].err
    assert "lost machine 0 (node-0)" in started[2].err


def test_machine_0_cut_off_names_all_that_it_lost(everywhere, network):
    started = everywhere(*WAITER)
    await_ranks()
    with network.cut_off(network.nodes[0]):
        finish(started)
    assert codes(started) == [124] * 3
    assert "lost machine 1 (node-1), machine 2 (node-2)" in started[0].err
    assert "lost machine 0 (node-0)" in started[1].err


@pytest.mark.parametrize(
    ("victim", "address"), [(0, "10.77.0.1"), (1, "10.77.0.1"), (2, "fd77::1"), (1, "node-0")]
)
def test_a_killed_launcher_is_lost_at_once_and_no_rank_is_blamed(
    everywhere, network, victim, address
):
    # A name that its own machine cannot resolve makes the store listen on both families.
    for node in network.nodes[1:]:
        node.know({"node-0": "10.77.0.1"})
    # The other ranks fail as soon as the victim's has gone, as they would in a collective.
    script = f"""
        echo $$ > new$RANK; mv new$RANK up$RANK
        [ $RANK = {victim} ] && exec sleep 1000
        until [ -e up{victim} ]; do sleep 0.05; done
        while kill -0 $(cat up{victim}) 2> /dev/null; do sleep 0.05; done
        echo 'RuntimeError: Connection closed by peer' >&2; exit 1
    """
    started = everywhere("--heartbeat_timeout", 10_000, "sh", "-c", script, address=address)
    await_ranks()
    family = psutil.Process(started[victim].pid).children(recursive=True)
    started[victim].kill()
    finish(started)
    psutil.wait_procs(family, timeout=30)
    for survivor in started[:victim] + started[victim + 1 :]:
        assert survivor.returncode == 124
        assert f"lost machine {victim} (node-{victim})" in survivor.err
        assert "job failed" not in survivor.err


def test_status_during_the_rendezvous(accel, network, everywhere):
    jobs = everywhere("--heartbeat_timeout", 10_000, MISBEHAVE, ranks=(0, 1))
    there = {"through": network.nodes[1].enter}

    def awaited():
        result = accel("status", code=None, **there)
        return "2 of 3 machines here, waiting for 2" in result.stdout

    wait_for(awaited)
    assert status_of(accel, **there)["state"] == "meeting"
    for job in jobs:
        job.terminate()
    finish(jobs)


@pytest.mark.torch
def test_the_whole_job_is_seen_from_each_machine(accel, network, everywhere):
    write("t.py", STRAGGLING.replace('print("step", step)', ""))
    jobs = everywhere("--heartbeat_timeout", 120, "t.py", 2)
    ids = set()
    for node in network.nodes:
        status = status_when(accel, "", lambda s: s["stragglers"], through=node.enter)
        assert status["stragglers"] == [2]
        assert [rank["host"] for rank in status["ranks"]] == ["node-0", "node-1", "node-2"]
        ids.add(status["id"])
    assert len(ids) == 1
    there = {"through": network.nodes[1].enter}
    assert "t.py:" in accel("stacks", "--rank", 2, **there).stdout

    for lost, silent in ((2, ["node-2"]), (0, ["node-0", "node-2"])):
        with network.cut_off(network.nodes[lost]):
            status = status_of(accel, **there)
        assert status["silent_hosts"] == silent
        assert [rank["state"] == "unknown" for rank in status["ranks"]] == [lost == 0, False, True]
    for job in jobs:
        job.terminate()
    finish(jobs)
