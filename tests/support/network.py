"""Machines made of namespaces, joined by a bridge that leads nowhere else."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support.jobs import BIN

SEARCH_PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"
NAMESPACES = ["--net", "--uts", "--mount"]

needs_store = pytest.mark.torch
"""The rendezvous of several machines uses PyTorch's store, whatever their workers are."""

SHORT_TIMEOUT = 5
"""Seconds for a --heartbeat_timeout or --rdzv_timeout that must expire on the real clock.

A healthy launcher must never be this late, even on a busy machine. coordinator_test.cpp checks the
exact timing on a fake clock.
"""


def tool(name):
    """The path of a system program. Skips the test if it is not installed."""
    return shutil.which(name, path=SEARCH_PATH) or pytest.skip(f"{name} is not installed")


def built(name):
    """The path of one of the runtime's programs. Skips the test if it is not built."""
    return BIN / name if (BIN / name).exists() else pytest.skip(f"{name} is not built")


def unshare(*namespaces):
    """The words that run a command as root of new namespaces. Skips the test if they are refused.

    With "--net", the command's jobs and those of other tests cannot see each other.
    """
    words = [tool("unshare"), "--user", "--map-root-user", *namespaces]
    if subprocess.run([*words, "true"], capture_output=True).returncode != 0:
        pytest.skip(f"cannot run unshare {' '.join(namespaces)}")
    return words


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def finish(processes):
    """Waits for all, and returns them with their `out` and `err` filled in."""
    for process in processes:
        process.out, process.err = process.communicate()
    return processes


def codes(processes):
    return [process.returncode for process in processes]


# A worker that prints where it stands, as a line of JSON that is short enough for mpirun to keep.
WHERE = [
    sys.executable,
    "-Sc",
    """
import json, os, re
wanted = re.compile("RANK|WORLD_SIZE|^MASTER_|IFNAME|RUN_ID|PRECISION|^PWD")
variables = {name: value for name, value in os.environ.items() if wanted.search(name)}
os.write(1, json.dumps({**variables, "host": os.uname().nodename}).encode() + b"\\n")
""",
]

# A script whose ranks each print how many of them were forked from a fork server.
FORKED = """
import os, sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(count := torch.tensor(int("_accel_fork_server" in sys.modules)))
os.write(1, b"%d\\n" % count)
dist.barrier()
dist.destroy_process_group()
"""


class Machine:
    """Has its own network, host name, /etc/hosts and /run, and shares all other files."""

    def __init__(self, name, number, folder):
        self.name = name
        self.address = f"10.77.0.{number}"
        self.address6 = f"fd77::{number}"
        self.hosts_file = folder / f"{name}.hosts"
        self.hosts_file.touch()
        self.daemons = []
        # The namespaces last as long as this cat, which ends with the tests at the latest.
        self.holder = subprocess.Popen(
            [tool("unshare"), *NAMESPACES, "cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self.holder.stdin.write(b"\n")
        assert self.holder.stdout.readline() == b"\n"
        self.shell(
            f"hostname {name}; ip link set lo up;"
            f"mount --bind {self.hosts_file} /etc/hosts; mount -t tmpfs -o mode=755 none /run"
        )

    @property
    def enter(self):
        """The words that make a command run on this machine, in the current folder."""
        target = f"--target={self.holder.pid}"
        return [tool("nsenter"), target, *NAMESPACES, "env", "-C", os.getcwd()]

    def shell(self, script):
        subprocess.run([*self.enter, f"PATH={SEARCH_PATH}", "sh", "-ec", script], check=True)

    def know(self, names):
        """Replaces /etc/hosts."""
        lines = [f"{address} {name}\n" for name, address in names.items()]
        self.hosts_file.write_text("127.0.0.1 localhost\n" + "".join(lines))

    def serve(self, log, *command):
        """Runs a daemon until the machine is closed."""
        with open(log, "a") as output:
            self.daemons.append(
                subprocess.Popen(
                    [*self.enter, tool("setpriv"), "--pdeathsig", "KILL", *map(str, command)],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
                )
            )

    def listens_on(self):
        """The `address:port` of each listening socket."""
        table = subprocess.check_output([*self.enter, tool("ss"), "-Hltn"], text=True)
        return [line.split()[3] for line in table.splitlines()]

    def close(self):
        for daemon in reversed(self.daemons):
            daemon.kill()
            daemon.wait()
        self.holder.communicate()


class Network:
    """`nodes` are node-0, node-1 and so on. `login` holds the bridge."""

    def __init__(self, folder, size):
        self.login = Machine("login", 254, folder)
        self.nodes = [Machine(f"node-{n}", n + 1, folder) for n in range(size)]
        self.login.shell(
            f"ip link add br0 type bridge; ip addr add {self.login.address}/24 dev br0;"
            "ip link set br0 up"
        )
        for number, node in enumerate(self.nodes):
            # The interface that comes first leads nowhere, as docker0 often does.
            node.shell(
                "ip link add decoy type bridge; ip addr add 172.17.0.1/24 dev decoy;"
                "ip link set decoy up"
            )
            self.login.shell(
                f"ip link add port{number} type veth peer name fabric netns {node.holder.pid};"
                f"ip link set port{number} master br0 up"
            )
            node.shell(
                f"ip addr add {node.address}/24 dev fabric; ip link set fabric up;"
                f"ip addr add {node.address6}/64 dev fabric nodad"
            )
        self.share_names()

    @property
    def machines(self):
        return [self.login, *self.nodes]

    def share_names(self):
        """Lets every machine resolve every name."""
        for machine in self.machines:
            machine.know({other.name: other.address for other in self.machines})

    @contextlib.contextmanager
    def cut_off(self, node, interface="fabric"):
        """Silently drops all that `node` sends to others or gets from them."""
        nft = tool("nft")
        node.shell(
            f"{nft} 'table inet cut {{"
            f" chain in {{ type filter hook input priority 0; iifname {interface} drop; }};"
            f" chain out {{ type filter hook output priority 0; oifname {interface} drop; }}; }}'"
        )
        try:
            yield
        finally:
            node.shell(f"{nft} delete table inet cut")

    def close(self):
        for machine in self.machines:
            machine.close()


@contextlib.contextmanager
def open_network(folder: Path, size):
    tool("ip")
    probe = [tool("unshare"), *NAMESPACES, "true"]
    if subprocess.run(probe, capture_output=True).returncode != 0:
        pytest.skip("making namespaces needs root")
    network = Network(folder, size)
    try:
        yield network
    finally:
        network.close()
