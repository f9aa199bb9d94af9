"""Debugging a job on several machines."""

import os
import re
import signal
import time
from pathlib import Path

import pytest

from support.debugging import STOPS, TRAINS, Debugging, await_files
from support.jobs import BIN, read_until, write
from support.network import needs_store
from support.slurm import open_slurm
from support.ssh import open_cluster
from support.terminal import Terminal

pytestmark = [needs_store, pytest.mark.torch]

HOSTS = ("launch", "--cpu", "--hosts", "node-0,node-1")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with open_cluster(tmp_path_factory.mktemp("cluster")) as network:
        yield network


@pytest.fixture
def login(cluster, monkeypatch):
    """The options that run accel on the login machine, whose ssh reaches the nodes."""
    monkeypatch.setenv("PATH", f"{cluster.folder}/bin:{os.environ['PATH']}")
    return {"through": cluster.login.enter}


def test_the_terminal_reaches_ranks_through_ssh_and_quit_ends_all_hosts(accel, login):
    script = write("t.py", STOPS + "import time; time.sleep(600)")
    terminal = Debugging(accel, *HOSTS, "--max_restarts", 2, script, 0, 1, **login)
    terminal.expect("(Pdb) ")
    terminal.type("\x03")
    terminal.expect("KeyboardInterrupt")
    terminal.type("p secr\t * 7\nc\np secret * 7\nq\n")
    assert terminal.finish() == 128 + signal.SIGTERM
    assert "7000" in terminal.seen and "7007" in terminal.seen
    assert terminal.seen.count("you quit the debugger") == 1
    assert "restart" not in terminal.seen


def test_a_failure_on_another_host_leaves_the_prompt_open(accel, login):
    fails = "import time\nwhile rank or not os.path.exists('fail'): time.sleep(0.01)\nsys.exit(3)"
    terminal = Debugging(accel, *HOSTS, write("t.py", STOPS + fails), 1, **login)
    terminal.expect("(Pdb) ")
    Path("fail").touch()
    terminal.expect("when you leave the debugger")
    terminal.enter("p secret * 7", "7007")
    terminal.type("c\n")
    assert terminal.finish() == 3


def test_accel_debug_goes_through_ssh_and_pauses_the_timeouts_of_all_hosts(accel, login):
    job = accel.start(*HOSTS, "--hang_timeout", 20, write("t.py", TRAINS), 3, **login)
    await_files("stepped0", "stepped1")
    client = Debugging(accel, "debug", "--rank", 1, **login)
    client.expect("(Pdb) ")
    client.enter("p os.uname().nodename, secret", "('node-1', 1001)")
    time.sleep(4)
    client.process.kill()
    client.finish()
    Path("end").touch()
    assert "rank 1 finished" in job.communicate()[0] and job.returncode == 0


def test_under_slurm_accel_names_the_srun_that_reaches_the_rank(accel, tmp_path_factory):
    with open_slurm(tmp_path_factory.mktemp("slurm")) as network:
        login = [*network.login.enter, f"SLURM_CONF={network.slurm_conf}"]
        flags = ("--cpu", "--hang_timeout", 2)
        script = write(
            "t.py", STOPS + "import time\nwhile not os.path.exists('end'): print(); time.sleep(0.1)"
        )
        job = accel.start("launch", *flags, script, 3, through=[*login, "srun", "-N2", "-n4"])
        [command] = re.findall("attach with: (srun .*)", read_until(job, "attach with"))
        name = command.split()[-3]
        first = {"through": network.nodes[0].enter}
        assert "rank 3 waits at a breakpoint" in accel("status", name, **first).stdout
        assert command in accel("debug", name, code=1, **first).stderr

        path = {"PATH": f"{BIN}:{os.environ['PATH']}"}
        terminal = Terminal([*login, *command.split()], accel.environment(path))
        terminal.expect("(Pdb) ")
        terminal.type("p secret * 7\nc\n")
        assert terminal.finish() == 0 and "7021" in terminal.seen
        Path("end").touch()
        assert "rank 3 went on" in job.communicate()[0] and job.returncode == 0
