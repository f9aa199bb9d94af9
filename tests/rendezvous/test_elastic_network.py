"""Training across namespaces, while machines are killed, cut off and added."""

import re
import sys
from pathlib import Path

import pytest

from support.elastic import REPORTER, await_world, destroy, end_well
from support.jobs import read_until, wait_for, write
from support.network import built, codes, finish, needs_store, open_network

pytestmark = needs_store


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    with open_network(tmp_path_factory.mktemp("network"), 4) as network:
        yield network


@pytest.fixture
def node(accel, network):
    network.share_names()

    def start(number, nodes, *words, place="node-0", env=None):
        rendezvous = ["--rdzv_endpoint", place, "--rdzv_conf", "last_call_timeout=0"]
        limits = ["--nnodes", nodes, "--max_restarts", 9, "--heartbeat_timeout", 4]
        return accel.start(
            *["launch", "--cpu", *limits, *rendezvous, *words],
            through=network.nodes[number].enter,
            env={"NAME": "abcd"[number], "OMP_NUM_THREADS": "1", **(env or {})},
        )

    return start


def test_the_far_side_of_a_cut_stops_before_the_near_side_goes_on(node, network):
    started = []
    for number in range(3):
        started.append(node(number, "1:3", *REPORTER))
        await_world(0, *"abc"[: number + 1])
    Path("saved.b").unlink()
    with network.cut_off(network.nodes[1]):
        await_world(1, "a", "c")
        read_until(started[1], "restart 1 of 9")
        assert not Path("saved.b").exists()
    await_world(1, "a", "c", "b")
    end_well(*started)


@pytest.mark.parametrize("late", [False, True])
def test_a_host_whose_name_was_given_away_does_not_go_on(node, network, late):
    def point_at(number):
        for machine in network.nodes:
            machine.know({"main": network.nodes[number].address})

    point_at(0)
    a = node(0, "1:3", *REPORTER, place="main")
    await_world(0, "a")
    b = node(1, "1:3", *REPORTER, place="main")
    await_world(0, "a", "b")
    with network.cut_off(network.nodes[0]):
        if late:
            await_world(1, "a")
        point_at(1)
        await_world(1, "b")
        read_until(a, "main no longer resolves to this machine")
        assert Path("at.a").read_text() == ("0/1/1\n" if late else "0/2/0\n")
    await_world(1 + late, "b", "a")
    end_well(a, b)


def put_through_it(node, network, program, await_progress):
    """Returns the launchers at the end. `await_progress(size)` waits for work at that size."""
    first, second = node(0, "1:3", *program), node(1, "1:3", *program)
    await_progress(2)
    third = node(2, "1:3", *program)
    await_progress(3)
    destroy(second)
    await_progress(2)
    with network.cut_off(network.nodes[2]):
        await_progress(1)
    await_progress(2)
    destroy(first)
    first = node(0, "1:3", *program)
    await_progress(2)
    return [first, third]


DDP = """
import os, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=1)
torch.nn.init.zeros_(model.module.weight)
if os.path.exists("saved.pt"): model.load_state_dict(torch.load("saved.pt"))
while True:
    optimizer.zero_grad()
    (-model(torch.ones(1))).backward()
    optimizer.step()
    dist.broadcast(done := torch.tensor(os.path.exists("done")), 0)
    if dist.get_rank() == 0:
        print(round(model.module.weight.item()), dist.get_world_size(), file=open("steps", "a"))
        torch.save(model.state_dict(), "new.pt")
        os.replace("new.pt", "saved.pt")
    if done: break
    time.sleep(0.02)
dist.barrier()
dist.destroy_process_group()
"""


def test_a_python_script_that_saves_and_resumes(node, network):
    def steps():
        return [tuple(map(int, line.split())) for line in Path("steps").read_text().splitlines()]

    def await_progress(size):
        before = len(steps())
        wait_for(lambda: [each[1:] for each in steps()[before:][-3:]] == [(size,)] * 3, timeout=120)

    Path("steps").touch()
    program = ["--preload", "--python", sys.executable, write("train.py", DDP)]
    end_well(*put_through_it(node, network, program, await_progress))
    assert {step for step, _ in steps()} == set(range(1, steps()[-1][0] + 1))


def test_train_resumes_at_every_size(node, network):
    logged = ["sh", "-c", 'exec "$0" "$@" >> log', built("train")]
    program = [*logged, "--checkpoint_dir", "saves", "--epochs", 10**6]

    def await_progress(size):
        before = len(Path("log").read_text())
        wait_for(
            lambda: re.search(
                rf"world size {size},.*\nepoch", Path("log").read_text()[before:], re.S
            )
        )

    Path("log").touch()
    started = put_through_it(node, network, program, await_progress)
    for launcher in started:
        launcher.terminate()
    assert codes(finish(started)) == [143, 143]
    epochs = list(map(int, re.findall(r"^epoch (\d+)/", Path("log").read_text(), re.M)))
    assert set(epochs) == set(range(1, epochs[-1] + 1))

    Path("log").write_text("")
    program[-1] = epochs[-1] + 2
    assert codes(finish([node(0, "1:3", *program)])) == [0]
    assert "test accuracy: 0.9" in Path("log").read_text()
