"""Which Python runs a job, for each way in which accel and torch can be installed."""

import json
import os
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import accel_launch
from support.jobs import ACCEL, BUILD, ROOT, report_of, write


def environment(name, torch=False):
    """Makes a venv, and returns its directory."""
    venv.create(name, symlinks=True)
    if torch:
        [packages] = Path(name).glob("lib/python*/site-packages")
        write(packages / "torch/__init__.py", "raise AssertionError('looking must not import it')")
    return Path(name).resolve()


def install_accel(prefix):
    """Returns a link to the installed accel, such as pipx and uv put on PATH."""
    shutil.copy(ACCEL, prefix / "bin")
    (prefix / "share").symlink_to(BUILD / "share")
    Path("accel").symlink_to(prefix / "bin/accel")
    return "./accel"


def chosen(accel, *flags, **variables):
    """The environment whose Python would run the job."""
    command = [accel, "launch", "--dry_run", "--json", *map(str, flags), "t.py"]
    plan = subprocess.check_output(command, env=os.environ | variables)
    return Path(json.loads(plan)["ranks"][0]["argv"][0]).parents[1]


def test_each_source_comes_before_the_next():
    names = ["flag", "variable", "own", "venv", "conda", "path"]
    flag, variable, own, active, conda, path = (environment(name, torch=True) for name in names)
    accel = install_accel(own)
    variables = {
        "PYTHON_EXEC": f"{variable}/bin/python",
        "VIRTUAL_ENV": str(active),
        "CONDA_PREFIX": str(conda),
        "PATH": f"{path}/bin",
    }
    assert chosen(accel, "--python", flag / "bin/python", **variables) == flag
    assert chosen(accel, **variables) == variable
    del variables["PYTHON_EXEC"]
    assert chosen(accel, **variables) == own
    shutil.rmtree(next(own.glob("lib/python*/site-packages/torch")))
    assert chosen(accel, **variables) == active
    del variables["VIRTUAL_ENV"]
    assert chosen(accel, **variables) == conda
    del variables["CONDA_PREFIX"]
    assert chosen(accel, **variables) == path
    assert chosen(accel, PATH="/nowhere") == own


def test_torch_counts_however_it_is_installed_but_not_through_pythonpath():
    own, other = environment("own"), environment("other", torch=True)
    accel = install_accel(own)
    [others_packages] = other.glob("lib/python*/site-packages")
    write("torch/__init__.py", "")
    assert chosen(accel, PATH=f"{other}/bin", PYTHONPATH=str(others_packages)) == other
    write(next(own.glob("lib/python*/site-packages")) / "editable.pth", str(others_packages))
    assert chosen(accel, PATH=f"{other}/bin") == own


@pytest.mark.parametrize("is_conda", [True, False])
def test_a_conda_environment_is_accels_own_but_a_system_prefix_is_not(is_conda):
    prefix, active = Path("prefix").resolve(), environment("active")
    python = environment("real", torch=True) / "bin/python"
    Path(write(prefix / "bin/python", f'#!/bin/sh\nexec {python} "$@"\n')).chmod(0o755)
    if is_conda:
        (prefix / "conda-meta").mkdir()
    assert chosen(install_accel(prefix), VIRTUAL_ENV=str(active)) == (
        prefix if is_conda else active
    )


@pytest.mark.parametrize(
    "command", [["launch", "t.py"], ["launch", "--preload", "t.py"], ["test", "--worker", "python"]]
)
def test_a_missing_torch_is_reported_with_the_python_that_lacks_it(accel, command):
    bare = environment("bare")
    write("t.py", "import torch")
    words = [command[0], "--cpu", "--num_processes", 2, *command[1:]]
    report = report_of(accel(*words, env={"VIRTUAL_ENV": str(bare)}, code=1))
    assert "No module named 'torch'" in report
    assert f"{bare}/bin/python" in report


@pytest.fixture
def as_module(accel):
    variables = {"PYTHONPATH": str(ROOT / "lib/python"), "ACCEL_LAUNCHER": str(ACCEL)}

    def run(*words, python=sys.executable, **more):
        command = [python, "-m", "accel_launch", *words]
        env = accel.environment(variables | more)
        return subprocess.run(command, env=env, capture_output=True, text=True)

    return run


def test_the_module_runs_jobs_under_its_own_python(as_module):
    write("t.py", "import sys; print(sys.executable, sys.argv[1]); sys.exit(7)")
    result = as_module("launch", "t.py", "a b", VIRTUAL_ENV=str(environment("active")))
    assert (result.returncode, result.stdout) == (7, f"{sys.executable} a b\n")


def test_the_module_leaves_no_signal_ignored(as_module):
    ignored = int(as_module("launch", "grep", "SigIgn", "/proc/self/status").stdout.split()[1], 16)
    assert not any(ignored >> (number - 1) & 1 for number in (signal.SIGPIPE, signal.SIGXFSZ))


def test_the_package_and_the_binary_have_one_version(as_module):
    assert as_module("--version").stdout.split()[:2] == ["accel", accel_launch.__version__]


def test_the_module_says_when_the_binary_is_missing(as_module):
    result = as_module("env", ACCEL_LAUNCHER="absent")
    assert result.returncode == 127
    assert result.stderr.startswith("accel: ACCEL_LAUNCHER is 'absent'")
