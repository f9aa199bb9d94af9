"""Secrets stay out of what accel shows and stores, and users' text does not steer the terminal."""

import json
import os
from pathlib import Path

import pytest

from support.jobs import write

ARGUMENTS = [
    *["--hf_token", "swordfish"],
    "--password=it's swordfish",
    "postgres://me:sword/swordfish@db/runs",
    "https://blob.example/data?sv=1&sig=swordfish",
    *[
        "--api_keys",
        "swordfish",
        "--passwords",
        "swordfish",
        "--opts",
        "WANDB.API_KEY",
        "swordfish",
    ],
    "me:swordfish@tcp(db:3306)/runs",
    "jdbc:oracle:thin:scott/swordfish@db",
    "https://api.telegram.org/bot123:swordfish/sendMessage",
    "curl -u me:swordfish localhost",
]


@pytest.mark.parametrize("form", [[], ["--json"]], ids=str)
@pytest.mark.parametrize("place", [["--num_processes", 2], ["--hosts", "a,b"]], ids=str)
def test_a_dry_run_masks_secrets(accel, form, place):
    flags = ["--dry_run", *form, *place, "--cpu", "--env", "GH_PAT=swordfish"]
    result = accel("launch", *flags, "true", *ARGUMENTS)
    assert "swordfish" not in result.stdout + result.stderr
    assert "postgres://***@db/runs" in result.stdout


def test_ordinary_arguments_are_not_masked(accel):
    words = ["--max_new_tokens", "9", "me@box:/data", "image:1@sha256:ab", "/a:/node@18", "last"]
    assert accel.plan("echo", *words)["ranks"][0]["argv"][1:] == words


def test_env_masks_a_schedulers_settings(accel):
    shown = accel("env", "--python", "nowhere", env={"PET_RDZV_CONF": "token=swordfish"}).stdout
    assert "token=***" in shown and "swordfish" not in shown


def test_the_job_gets_its_secrets_and_the_logs_do_not(accel):
    program = ["sh", "-c", 'echo "$GH_PAT $*" > got; exit 3', "sh", *ARGUMENTS]
    flags = ["--verbose", "--log_dir", "logs", "--env", "GH_PAT=swordfish"]
    flags += ["--on_failure", "false --token swordfish"]
    result = accel("launch", *flags, *program, code=3)
    assert Path("got").read_text() == " ".join(["swordfish", *ARGUMENTS]) + "\n"
    stored = "".join(file.read_text() for file in Path("logs").rglob("*") if file.is_file())
    shown = (
        result.stderr + accel("status", "logs").stdout + accel("config", "show", *flags[3:]).stdout
    )
    assert "--hf_token ***" in stored and "swordfish" not in stored + shown


def mode_of(name):
    return Path(name).stat().st_mode & 0o777


def test_only_the_metrics_of_a_run_can_be_read_by_others(accel):
    accel("launch", "--log_dir", "logs", "echo", "swordfish", umask=0o022)
    files = [file for file in Path("logs/latest/").rglob("*") if file.is_file()]
    assert {"stdout.log", "accel.log", "report.json"} < {file.name for file in files}
    assert [file.name for file in files if mode_of(file) != 0o600] == ["metrics.prom"]
    assert mode_of("logs/latest") == 0o700


def test_a_new_config_file_is_private(accel):
    accel("config", "set", "--config_file", "a.yaml", "env", "ANY=name", umask=0)
    assert mode_of("a.yaml") == 0o600


def test_a_shared_config_file_becomes_private_with_its_first_secret(accel):
    Path(write("a.yaml", "env:\n  HF_TOKEN:\n")).chmod(0o664)
    accel("config", "set", "--config_file", "a.yaml", "env", "NCCL_DEBUG=INFO")
    assert mode_of("a.yaml") == 0o664
    result = accel("config", "set", "--config_file", "a.yaml", "env", "HF_TOKEN=swordfish")
    assert mode_of("a.yaml") == 0o600
    assert "only its owner can read it" in result.stderr and "swordfish" not in result.stderr


def test_escapes_in_a_jobs_id_stay_text(accel):
    name = "a\x1b]0;title\x07\x9b2J\r/b"
    flags = ["--verbose", "--rdzv_id", name, "--role", name, "--log_dir", "logs"]
    program = ["sh", "-c", 'printf %s "$TORCHELASTIC_RUN_ID" > id; exit 1']
    result = accel("launch", *flags, "--nproc_per_node", 1, *program, code=1, text=False)
    assert Path("id").read_bytes() == name.encode()
    shown = result.stderr.decode() + accel("status", "logs").stdout + "".join(os.listdir("logs"))
    assert shown.replace("\n", "").isprintable()
    assert json.loads(Path("logs/latest/report.json").read_text())["exit_code"] == 1


def test_escapes_in_a_role_stay_text_in_the_prefix(accel):
    result = accel("launch", "--role", "a\x1b[2J", "--tee", 1, "--log_dir", "logs", "echo", "hi")
    assert result.stdout == "[a\\x1b[2J0]:hi\n"


def test_a_refused_command_line_or_config_masks_secrets(accel):
    write("a.yaml", "HF_TOKEN=swordfish\n")
    for words in (["HF_TOKEN=swordfish", "true"], ["--config_file", "a.yaml", "true"]):
        errors = accel("launch", *words, code=None).stderr
        assert "HF_TOKEN=***" in errors and "swordfish" not in errors
