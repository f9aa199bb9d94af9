"""Tests the workers' store of a Python job, which the observer moves out of rank 0."""

import os

import pytest

from support.jobs import write
from support.network import finish, open_network

pytestmark = pytest.mark.torch

START = """
import os, psutil, time, torch, torch.distributed as dist
rank, port = int(os.environ["RANK"]), int(os.environ["MASTER_PORT"])
def total():
    one = torch.ones(1)
    dist.all_reduce(one)
    return int(one)
"""


def run(accel, ranks, script, *command):
    write("t.py", START + script)
    words = ["launch", "--cpu", "--num_processes", ranks, *(command or ["t.py"])]
    return sorted(accel(*words).stdout.splitlines())


def test_it_outlives_rank_0_on_loopback_and_is_nobodys_child(accel):
    script = """
dist.init_process_group("gloo")
pids = [None] * 3
dist.all_gather_object(pids, os.getpid())
assert not psutil.Process().children()
if rank > 0:
    while psutil.pid_exists(pids[0]): time.sleep(0.05)
    pair = dist.new_group([1, 2], use_local_synchronization=True)
    dist.barrier(pair)
    listening = [each.laddr for each in psutil.net_connections() if each.status == "LISTEN"]
    print([address.ip for address in listening if address.port == port])
"""
    assert run(accel, 3, script) == ["['127.0.0.1']"] * 2


def test_groups_come_and_go_in_one_program_and_the_next(accel):
    script = """
for phase in range(3):
    dist.init_process_group("gloo")
    print(total())
    time.sleep(0.3 * (rank == phase % 2))
    dist.destroy_process_group()
"""
    assert run(accel, 2, script, "sh", "-c", "python3 t.py && python3 t.py") == ["2"] * 12


def test_each_attempt_has_a_new_store(accel):
    script = """
store, _, _ = next(dist.rendezvous("env://"))
print(store.add(f"seen{rank}", 1))
store.wait(["seen0", "seen1"])
store.set(f"said{rank}", "")
store.wait(["said0", "said1"])
raise SystemExit(os.environ["TORCHELASTIC_RESTART_COUNT"] == "0")
"""
    assert run(accel, 2, script, "--max_restarts", 1, "t.py") == ["1"] * 4


def test_a_script_may_host_its_own_on_that_port(accel):
    script = """
store = dist.TCPStore("127.0.0.1", port, 2, rank == 0)
dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
print(total())
dist.barrier()
"""
    assert run(accel, 2, script) == ["2"] * 2


def test_a_script_may_open_it_again_and_its_children_host_others(accel):
    script = """
import subprocess, sys
dist.init_process_group("gloo")
store = dist.TCPStore("127.0.0.1", port, 2, rank == 0, multi_tenant=True)
store.set(str(rank), "here")
print(store.get(str(1 - rank)).decode())
child = "import os; print('TORCHELASTIC_USE_AGENT_STORE' in os.environ)"
subprocess.run([sys.executable, "-c", child])
"""
    assert run(accel, 2, script) == ["False", "False", "here", "here"]


@pytest.mark.parametrize("unobserved", [0, 1])
def test_observed_ranks_rendezvous_with_unobserved_ones(accel, unobserved):
    wrapper = f"[ $RANK = {unobserved} ] && unset PYTHONPATH; python3 t.py"
    script = "dist.init_process_group('gloo'); print(total()); dist.barrier()"
    assert run(accel, 2, script, "sh", "-c", wrapper) == ["2"] * 2


LISTENING = """
def listening():
    sockets = [each.laddr for each in psutil.net_connections() if each.status == "LISTEN"]
    return [address.ip for address in sockets if address.port == port]
"""


def test_a_single_rank_serves_it_on_loopback(accel):
    write("t.py", START + LISTENING + "dist.init_process_group('gloo'); print(listening())")
    assert accel("launch", "--cpu", "--nproc_per_node", 1, "t.py").stdout == "['127.0.0.1']\n"


@pytest.mark.parametrize(
    ("main", "address"),
    [("10.77.0.1", "10.77.0.1"), ("fd77::1", "fd77::1"), ("node-0", "10.77.0.1")],
)
def test_on_several_machines_it_listens_on_master_addr_alone(accel, tmp_path, main, address):
    script = """
dist.init_process_group("gloo")
print(listening())
dist.barrier()
"""
    write("t.py", START + LISTENING + script)
    flags = ["--cpu", "--num_machines", 2, "--num_processes", 2, "--main_process_ip", main]
    with open_network(tmp_path, 2) as network:
        network.nodes[0].know({"node-0": "127.0.1.1"})  # Debian maps a host's name to loopback.
        launchers = finish(
            [
                accel.start("launch", *flags, "--machine_rank", index, "t.py", through=node.enter)
                for index, node in enumerate(network.nodes)
            ]
        )
    assert [each.out for each in launchers] == [f"['{address}']\n", "[]\n"], launchers[0].err


@pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user needs root")
def test_its_host_refuses_another_user_and_survives_a_bad_request(accel):
    script = """
import socket
def ask(user, request):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as host:
        os.seteuid(user)
        host.connect("\\0" + os.environ["ACCEL_OBSERVER"] + ".store")
        os.seteuid(0)
        try:
            host.send(request)
            return host.recv(1)
        except ConnectionError:
            return b""
if rank == 0:
    assert ask(65534, b"0.0.0.0") == ask(0, b"\\xff") == b"" and not listening()
dist.init_process_group("gloo")
own = [each for each in psutil.Process().net_connections() if each.status == "LISTEN"]
print(listening(), port in [each.laddr.port for each in own])
dist.barrier()
"""
    assert run(accel, 2, LISTENING + script) == ["['127.0.0.1'] False"] * 2
