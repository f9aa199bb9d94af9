"""`accel env` reports, whatever is broken."""

import json
import os
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from support.jobs import TEST_BIN, wait_for, write

NVML = {"ACCEL_NVML_LIBRARY": str(TEST_BIN / "libfake_nvml.so")}
SECTIONS = ["accel", "System", "GPUs", "Python", "Scheduler", "Variables", "Config"]


def reports(accel, *flags, **options):
    """The JSON and the Markdown, which must have all its sections."""
    markdown = accel("env", *flags, **options).stdout
    assert [line[4:] for line in markdown.splitlines() if line.startswith("### ")] == SECTIONS
    return json.loads(accel("env", "--json", *flags, **options).stdout), markdown


def script(name, body):
    Path(write(name, f"#!/bin/sh\n{body}\n")).chmod(0o755)
    return f"./{name}"


def test_it_describes_the_machine(accel):
    gpus = {**NVML, "FAKE_NVML_COMPUTE": "8.6", "FAKE_NVML_DRIVER": "550.1"}
    facts, markdown = reports(accel, "--python", sys.executable, env=gpus)
    assert facts["accel"]["version"] in accel("--version").stdout
    assert facts["system"]["cores"] == os.sysconf("SC_NPROCESSORS_ONLN")
    shm = os.statvfs("/dev/shm")
    assert facts["system"]["shm_size"] == shm.f_blocks * shm.f_frsize
    assert [gpu["compute_capability"] for gpu in facts["gpus"]["devices"]] == ["8.6", "8.6"]
    assert facts["python"]["packages"]["torch"] == version("torch")
    assert "Driver: 550.1" in markdown
    assert f"- accelerate: {version('accelerate')}" in markdown


def test_packages_are_read_and_not_imported(accel, tmp_path):
    write("site/torch/__init__.py", "open('imported', 'w')\n")
    write("site/torch/version.py", "cuda: Optional[str] = '12.4'\nhip = None\n")
    write("site/torch-9.1.dist-info/METADATA", "Metadata-Version: 2.1\nVersion: 9.1+cu124\n")
    write("site/torch_xla.egg-info/PKG-INFO", "Version: 9.2\n")
    wrapper = script("python", f'echo a banner; exec {sys.executable} "$@"')
    write("a.yaml", f"python: {wrapper}\n")
    _, markdown = reports(accel, "--config_file", "a.yaml", env={"PYTHONPATH": f"{tmp_path}/site"})
    assert "- torch: 9.1+cu124, built for CUDA 12.4\n" in markdown
    assert "- torch_xla: 9.2\n" in markdown
    assert not Path("imported").exists()


def test_it_names_the_scheduler(accel):
    ranks = {"SIZE": "2", "RANK": "0", "LOCAL_SIZE": "2", "LOCAL_RANK": "0"}
    facts, markdown = reports(accel, env={f"OMPI_COMM_WORLD_{k}": v for k, v in ranks.items()})
    assert "MPI" in facts["scheduler"]["name"]
    assert "OMPI_COMM_WORLD_SIZE=2" in markdown


def test_secrets_are_masked(accel):
    write(
        "a.yaml",
        """
        aws_secret_access_key: hunter2
        WANDB_API_KEY=hunter2
        env:
          MY_PASSWORD: hunter2
          PLAIN: shown
        """,
    )
    variables = {
        "HF_TOKEN": "hunter2",
        "HF_ENDPOINT": "https://me:hunter2@hub.example",
        "UNRELATED": "hunter2",
        "NCCL_DEBUG": "INFO\x1b[2J",
    }
    facts, markdown = reports(accel, "--config_file", "a.yaml", env=variables)
    assert "hunter2" not in markdown + json.dumps(facts)
    assert "HF_TOKEN=***\n" in markdown
    assert "NCCL_DEBUG=INFO\n" in markdown
    assert "PLAIN=shown" in markdown


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (b"", "holds no settings"),
        (b"new_key: 1\n", "a.yaml:1: unknown key 'new_key'"),
        (b"fsdp_config:\n\tversion: 1\n", "a.yaml:2: the line is indented with a tab"),
        (b"cat a.yaml\ndebug: true\n", "a.yaml:1: 'cat a.yaml'"),
        (b"python: [a, b]\nnum_processes: x\n", "a.yaml:2: num_processes is 'x'"),
        (b"\x89PNG\x00\xff", "is not text"),
        (b"compute_environment: AMAZON_SAGEMAKER\nregion: us-east-1\n", "us-east-1"),
        (None, "is a directory"),
    ],
)
def test_any_config_is_reported(accel, content, told):
    Path("a.yaml").mkdir() if content is None else Path("a.yaml").write_bytes(content)
    assert told in reports(accel, "--config_file", "a.yaml")[1]


def test_probes_that_hang_are_reported(accel):
    os.mkfifo("a.yaml")
    hanging = {**NVML, "FAKE_NVML_HANG": "1", "PYTHON_EXEC": script("python", "sleep 100")}
    facts, markdown = reports(accel, "--config_file", "a.yaml", "--probe_timeout", 0.5, env=hanging)
    for part in ("gpus", "python", "config"):
        assert "no answer within" in facts[part]["error"]
    assert markdown.count("**Error:**") >= 3
    wait_for(lambda: not accel.survivors(), "the probes to end")


def test_probes_that_fail_are_reported(accel):
    broken = script("python", "echo libpython is missing >&2; exit 127")
    facts, markdown = reports(accel, "--python", broken, env={**NVML, "FAKE_NVML_FAIL": "18"})
    assert facts["gpus"]["nvml_fault"] in markdown
    assert "`./python`: it does not run: libpython is missing" in markdown
    assert "nowhere was not found" in reports(accel, "--python", "nowhere")[1]
    crash = script("crash", "kill -KILL $PPID")
    assert "the probe was killed by SIGKILL" in reports(accel, "--python", crash)[1]
