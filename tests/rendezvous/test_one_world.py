"""No rank of a new attempt starts while a rank of an old one runs, whatever the network does."""

import subprocess
from pathlib import Path

import psutil
import pytest

from support.elastic import destroy, end_well, store_of
from support.jobs import read_until, wait_for, write
from support.network import needs_store, open_network, tool

pytestmark = needs_store

# A rank that keeps logging its name and its MASTER_PORT, which identifies the attempt (its world).
# While the file `slow.NAME` exists, a stop signal starts a save that lasts until it is removed.
RANK = """
trap 'touch saving.$NAME' TERM
until [ -e done ]; do
    echo $NAME $MASTER_PORT >> beats
    [ -e saving.$NAME ] && [ ! -e slow.$NAME ] && mv saving.$NAME saved.$NAME && exit 143
    sleep 0.05
done
"""
NEVER = 10_000


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    with open_network(tmp_path_factory.mktemp("network"), 3) as network:
        yield network


@pytest.fixture
def node(accel, network):
    write("rank.sh", RANK)
    Path("beats").touch()

    def start(number, nodes=2, timeout=8):
        rendezvous = ["--rdzv_backend", "c10d", "--rdzv_endpoint", network.nodes[0].address]
        rendezvous += ["--rdzv_conf", "last_call_timeout=0", "--heartbeat_timeout", timeout]
        limits = ["--nnodes", nodes, "--max_restarts", 9, "--shutdown_timeout", NEVER]
        return accel.start(
            *["launch", "--cpu", *limits, *rendezvous, "sh", "rank.sh"],
            through=network.nodes[number].enter,
            env={"NAME": "abc"[number]},
        )

    return start


def beats():
    return [line.split() for line in Path("beats").read_text().split("\n")[:-1]]


def await_new_world(old, size=2):
    """Waits until a world other than `old` runs on this many machines, and returns its port."""

    def new_world():
        ports = [port for _, port in beats()[-1:] if port != old]
        names = {name for name, port in beats() if port in ports}
        return len(names) == size and ports[0]

    return wait_for(new_world, "a new world")


def assert_one_world_at_a_time():
    ports = [port for _, port in beats()]
    assert ports == sorted(ports, key=ports.index)


def start_with_spare(node, **options):
    started = [node(0, **options), node(1, **options)]
    world = await_new_world(None)
    started.append(node(2, **options))
    read_until(started[2], "spare")
    return started, world


def reset_connections(machine, selection):
    command = [*machine.enter, tool("ss"), "-HKtn", *selection.split()]
    if not subprocess.run(command, capture_output=True, check=True).stdout:
        pytest.skip("this kernel cannot reset connections")


def test_after_a_reset_the_job_waits_for_the_save_and_no_longer(node, network):
    started, world = start_with_spare(node, timeout=NEVER)
    Path("slow.b").touch()
    reset_connections(network.nodes[1], "dport = 29400")
    wait_for(lambda: Path("saved.a").exists() and Path("saving.b").exists(), "the stop")
    read_until(started[0], "waiting for node-1 to get ready")
    Path("slow.b").unlink()
    await_new_world(world)
    assert Path("saved.b").exists()
    end_well(*started)
    assert_one_world_at_a_time()


@pytest.mark.parametrize("upset", ["reset here", "reset there", "store dies", "host restarts"])
def test_a_machine_that_is_cut_off_is_waited_out(node, network, upset):
    started, world = start_with_spare(node)
    Path("slow.b").touch()
    with network.cut_off(network.nodes[1]):
        if upset == "reset here":
            reset_connections(network.nodes[0], f"dst {network.nodes[1].address}")
        elif upset == "reset there":
            reset_connections(network.nodes[1], "dport = 29400")
        elif upset == "store dies":
            store_of(started[0]).kill()
        else:
            destroy(started[0])
            started[0] = node(0)
        await_new_world(world)
        read_until(started[1], "killing the ranks without waiting for --shutdown_timeout")
    read_until(started[1], "spare")
    end_well(*started)
    assert_one_world_at_a_time()


def test_a_restarted_host_that_nobody_reaches_remembers_the_job(node, network):
    a = node(0, "1:2")
    alone = await_new_world(None, size=1)
    b = node(1, "1:2")
    world = await_new_world(alone)
    with network.cut_off(network.nodes[1]):
        destroy(a)
        a = node(0, "1:2")
        world = await_new_world(world, size=1)
    await_new_world(world)
    end_well(a, b)
    assert_one_world_at_a_time()


@pytest.mark.parametrize("upset", ["launcher is killed", "store dies", "host restarts"])
def test_nothing_is_waited_out_once_every_machine_is_accounted_for(node, upset):
    started, world = start_with_spare(node, timeout=NEVER)
    if upset == "launcher is killed":
        victim = started.pop(1)
        (supervisor,) = psutil.Process(victim.pid).children()
        victim.kill()
        victim.communicate()
        psutil.wait_procs([supervisor], timeout=60)
    elif upset == "store dies":
        store_of(started[0]).kill()
    else:
        destroy(started[0])
        started[0] = node(0, timeout=NEVER)
    await_new_world(world)
    end_well(*started)
    assert_one_world_at_a_time()
