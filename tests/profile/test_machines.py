"""`accel profile` on jobs with several machines."""

import json
import re
import socket
import struct
from pathlib import Path

import pytest

from support.jobs import ranks_ready, wait_for
from support.network import codes, finish, free_port
from support.profiles import names_in, tracks_of
from support.ssh import open_cluster

pytestmark = pytest.mark.torch

# Its steps take about a millisecond, so the trace is larger than any one message.
TRAINING = ["--cpu", "--checks", "off", Path(__file__).with_name("training.py"), json.dumps({})]


def check_trace(path):
    tracks = tracks_of(path)
    assert list(tracks) == [0, 1]
    for rank in tracks.values():
        assert "aten::addmm" in names_in(rank["operators"])
        assert any(name.startswith("train (") for name in names_in(rank["Python"]))


def keys_in_store(port):
    with socket.create_connection(("127.0.0.1", port)) as store:
        store.sendall(struct.pack("=BIB", 0, 0x3C85F7CE, 7))
        return struct.unpack("=q", store.recv(8, socket.MSG_WAITALL))[0]


def test_through_the_store_which_does_not_grow(accel):
    port = free_port()
    flags = ["--num_machines", 2, "--main_process_ip", "127.0.0.1", "--main_process_port", port]
    flags += ["--heartbeat_timeout", 10_000]
    jobs = [accel.start("launch", *flags, "--machine_rank", rank, *TRAINING) for rank in (0, 1)]
    ranks_ready(2)
    accel("status", jobs[0].pid)
    before = max(keys_in_store(port) for _ in range(5))
    commands = [
        accel.start("profile", job.pid, "--seconds", 1, "--output", f"{number}.json")
        for number, job in enumerate(jobs)
    ]
    assert codes(finish(commands)) == [0, 0], [command.err for command in commands]
    check_trace("0.json")
    check_trace("1.json")
    wait_for(lambda: keys_in_store(port) <= before, "the store to shrink")
    Path("stop").touch()
    assert codes(finish(jobs)) == [0, 0]


def test_through_ssh(accel, tmp_path_factory, monkeypatch):
    with open_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        monkeypatch.setenv("PATH", f"{cluster.folder}/bin", prepend=":")
        login = {"through": cluster.login.enter}
        job = accel.start("launch", "--hosts", "node-0,node-1", *TRAINING, **login)
        ranks_ready(2)
        accel("profile", "--seconds", 1, "--output", "t.json", **login)
        Path("stop").touch()
        output, errors = job.communicate()
    assert job.returncode == 0 and len(output.splitlines()) == 2, errors
    check_trace("t.json")
    names = re.findall(r'"(rank \d \(.*?\))"', Path("t.json").read_text())
    assert names == ["rank 0 (node-0)", "rank 1 (node-1)"]
