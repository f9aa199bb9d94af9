"""Jobs whose machines come and go."""

import json
from pathlib import Path

import psutil

from support.jobs import wait_for
from support.network import free_port

# Says where it stands in the file named for its machine, and runs until the file `done` exists.
REPORTER = [
    "sh",
    "-c",
    """
    trap 'touch saved.$NAME; exit 143' TERM
    echo $RANK/$WORLD_SIZE/$TORCHELASTIC_RESTART_COUNT > .$NAME && mv .$NAME at.$NAME
    until [ -e done ]; do [ -e fail.$NAME ] && rm fail.$NAME && exit 3; sleep 0.02; done
    """,
]


def loopback_machines(accel):
    """Returns a function that starts a launcher. The one named "a" hosts the store."""
    port = free_port()

    def start(name, nodes, *flags, program=REPORTER, static_rank=None, last_call=0, hosts=None):
        conf = f"last_call_timeout={last_call},is_host={name == 'a' if hosts is None else hosts}"
        rendezvous = ["--rdzv_backend", "c10d", "--rdzv_conf", conf]
        if static_rank is not None:
            rendezvous = ["--node_rank", static_rank]
        layout = ["--nnodes", nodes, "--rdzv_endpoint", f"127.0.0.1:{port}", *rendezvous]
        return accel.start("launch", "--cpu", *layout, *flags, *program, env={"NAME": name})

    return start


def await_world(restarts, *names):
    """Waits until the machines of these names are the job, in this order."""

    def place(name):
        return Path(f"at.{name}").exists() and Path(f"at.{name}").read_text()

    wanted = [f"{rank}/{len(names)}/{restarts}\n" for rank in range(len(names))]
    wait_for(lambda: list(map(place, names)) == wanted, f"the world {names}")


def end_well(*launchers):
    Path("done").touch()
    for launcher in launchers:
        launcher.out, launcher.err = launcher.communicate()
        assert launcher.returncode == 0, launcher.err


def destroy(launcher):
    """As the loss of its machine would."""
    for process in [*psutil.Process(launcher.pid).children(), launcher]:
        process.kill()
    launcher.communicate()


def final_report(folder):
    return json.loads(Path(folder, "latest/report.json").read_text())


def store_of(launcher):
    """The process of the store that this launcher hosts."""
    (supervisor,) = psutil.Process(launcher.pid).children()
    (store,) = (
        child for child in supervisor.children() if "store" in " ".join(child.cmdline()[:2])
    )
    return store
