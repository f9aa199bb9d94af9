"""Types the commands of the README and the guides into real shells, and checks their output.

With ACCEL_UPDATE_MANUAL=1, as under `scripts/docs output`, output that differs is written into the
page instead.
"""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from manual.transcripts import JOB_ID, PAGES, matches, name_of, steps_of
from support.jobs import BIN, BUILD, ROOT
from support.network import open_network
from support.slurm import open_slurm
from support.ssh import open_cluster

pytestmark = pytest.mark.torch

UPDATE = bool(os.environ.get("ACCEL_UPDATE_MANUAL"))
PYTHON = Path(os.environ.get("ACCEL_TEST_ECOSYSTEM_PYTHON", sys.executable))
MODELS = os.environ.get("ACCEL_TEST_MODELS", "")
# A reader repeats these commands until a job in the background has come far enough.
ONLY_LOOKS = re.compile(r"accel (ps|status|stacks)\b|cat |tail ")
LONGEST_WAIT = 40 if UPDATE else 150


class Shell:
    """A bash that keeps its directory, its variables and `$?` from one command to the next."""

    def __init__(self, machine, environment):
        self.output = Path(f"{os.getcwd()}.{machine.name}")
        self.status = 0
        self.bash = subprocess.Popen(
            [*machine.enter, "bash", "--norc"],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, command):
        self.output.unlink(missing_ok=True)  # A job in the background may still write to it.
        redirected = f"{{ {command}\n}} </dev/null >{self.output} 2>&1"
        print(f"(exit {self.status}); {redirected}; echo $?", file=self.bash.stdin, flush=True)
        self.status = int(self.bash.stdout.readline())
        return as_on_the_readers_machine(self.output.read_text())

    def close(self):
        self.bash.communicate("wait\n")


def as_on_the_readers_machine(output):
    here = Path.cwd()
    places = {here / "config": ".config", here: "accel", PYTHON.parents[1]: "venv"}
    for path, name in places.items():
        output = output.replace(str(path), f"/home/me/{name}")
    # On a busy machine an example may run for over a minute, and then ends with a summary.
    return re.sub(r"(?m)^accel: the job ran for .*\n(  .*\n){1,2}", "", output)


def install_without_the_runtime(prefix):
    """Gives `prefix` what pip installs, so that accel does not find its LibTorch programs."""
    (prefix / "bin").mkdir()
    shutil.copy(BIN / "accel", prefix / "bin")
    for name in ("lib", "share"):
        (prefix / name).symlink_to(BUILD / name)


@contextlib.contextmanager
def machines_for(page, folder):
    """Yields the machines by the name in their prompt, and the variables that they need."""
    opener = {"slurm": open_slurm, "several-machines": open_cluster}.get(page.stem)
    with opener(folder) if opener else open_network(folder, 1) as network:
        # torch looks its peers up by these addresses, and warns where there is no name server.
        names = {"127.0.0.1": "localhost", **{each.address: each.name for each in network.machines}}
        for machine in network.machines:
            with machine.hosts_file.open("a") as hosts:
                hosts.writelines(f"::ffff:{address} {name}.v6\n" for address, name in names.items())
        home = network.login if opener else network.nodes[0]
        variables = {"SLURM_CONF": network.slurm_conf} if opener is open_slurm else {}
        yield {"": home, **{node.name: node for node in network.nodes}}, variables


def with_ids(text, ids):
    return JOB_ID.sub(lambda found: ids.get(found[0], found[0]), text)


def follow(steps, shells):
    """Runs the steps, and returns those whose output differs from the page's, with that output."""
    differing = []
    real_ids = {}  # By the id that the page shows for the job.
    for step in steps:
        shell = shells[step.machine]
        command = with_ids(step.command, real_ids)
        deadline = time.monotonic() + LONGEST_WAIT * bool(ONLY_LOOKS.match(command))
        while not (same := matches(step.shown, output := shell.run(command))):
            if time.monotonic() >= deadline:
                break
            time.sleep(0.5)
        real_ids.update(zip(JOB_ID.findall(step.shown), JOB_ID.findall(output), strict=False))
        if not UPDATE:
            assert same, f"$ {command}\n{output}\nThe page shows:\n{step.shown}"
            shows_failure = re.search("^accel: job (failed|hung)", step.shown, re.M)
            assert shell.status == 0 or shows_failure, f"$ {command}\n{output}"
        elif not same:
            differing.append((step, with_ids(output, {v: k for k, v in real_ids.items()})))
    return differing


@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", [p for p in PAGES if steps_of(p.read_text())], ids=name_of)
def test_commands_print_what_the_page_shows(accel, page, tmp_path_factory):
    text = page.read_text()
    if "trainer.py" in text and not MODELS:
        pytest.skip("scripts/test has not downloaded the examples' model")
    shutil.copytree(ROOT / "apps/examples", "apps/examples")
    Path("build").symlink_to(BUILD)
    folder = tmp_path_factory.mktemp("machines")
    install_without_the_runtime(folder)
    path = f"{folder}/bin:{PYTHON.parent}:{os.environ['PATH']}"
    environment = accel.environment({"PATH": path, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": MODELS})
    environment["PYTHONPATH"] = str(ROOT / "lib/python")  # pip would have installed accel_launch.

    with machines_for(page, folder) as (machines, variables):
        shells = {name: Shell(each, environment | variables) for name, each in machines.items()}
        try:
            differing = follow(steps_of(text), shells)
        except BaseException:
            accel.end_survivors()
            raise
        for shell in shells.values():
            shell.close()

    for step, output in reversed(differing):
        text = text[: step.span[0]] + output + text[step.span[1] :]
        page.write_text(text)


def test_the_notebook_has_the_cells_and_the_output_that_its_guide_shows(accel):
    notebook = nbformat.read(ROOT / "apps/examples/notebook.ipynb", as_version=4)
    variables = {"PYTHONPATH": str(ROOT / "lib/python"), "IPYTHONDIR": os.getcwd()}
    environment = accel.environment({**variables, "ACCEL_LAUNCHER": str(BIN / "accel")})
    NotebookClient(notebook, startup_timeout=150).execute(env=environment)

    guide = (ROOT / "docs/guides/notebooks.md").read_text()
    shown = re.findall(r"```python\n(.*?)\n```\n(?:\n```text\n(.*?)```)?", guide, re.S)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.source for cell in cells] == [code for code, _ in shown]
    for cell, (_, expected) in zip(cells, shown, strict=True):
        output = "".join(part.text for part in cell.outputs if part.name == "stdout")
        assert matches(expected, output), output
