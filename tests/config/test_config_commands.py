"""`accel config ...` and the lookup of the config file, as a user meets them."""

import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from support.jobs import ROOT, TEST_BIN, gpus, write

EXAMPLES = sorted((ROOT / "configs").glob("*.yaml"))
OWN = Path("config/accel/default_config.yaml")
THEIRS = Path("huggingface/accelerate/default_config.yaml")
EIGHT_GPUS = {
    "ACCEL_NVML_LIBRARY": str(TEST_BIN / "libfake_nvml.so"),
    "FAKE_NVML_GPUS": "8",
    "FAKE_NVML_COMPUTE": "9.0",
}


def get(accel, key, *flags, **options):
    return accel("config", "get", key, *flags, **options).stdout.strip()


def values(accel, path):
    shown = json.loads(accel("config", "show", "--json", "--config_file", path).stdout)
    return {key: entry["value"] for key, entry in shown["settings"].items()}


def corpus():
    folder = os.environ.get("ACCEL_CONFIG_CORPUS")
    if not folder:
        pytest.skip("ACCEL_CONFIG_CORPUS names no folder of real config files")
    files = sorted(Path(folder).rglob("*.yaml"))
    assert files
    return files


def test_the_first_file_found_is_the_only_one_read(accel):
    assert get(accel, "role") == "default"
    write(THEIRS, "role: theirs\nnum_machines: 2\n")
    assert get(accel, "role") == "theirs"
    assert get(accel, "role", "--nproc_per_node", 2) == "default"
    write(OWN, "role: own\n")
    assert get(accel, "role", "--nproc_per_node", 2) == "own"
    assert get(accel, "num_machines") == "1"
    named = {"ACCEL_CONFIG_FILE": write("variable.yaml", "role: variable\n")}
    assert get(accel, "role", env=named) == "variable"
    assert get(accel, "role", "--config_file", write("f.yaml", "role: flag\n"), env=named) == "flag"


def test_default_files_are_found_under_home(accel, tmp_path):
    home = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": "", "XDG_CACHE_HOME": "", "HF_HOME": ""}
    write(".cache/huggingface/accelerate/default_config.yaml", "role: theirs\n")
    assert get(accel, "role", env=home) == "theirs"
    write(".config/accel/default_config.yaml", "role: own\n")
    assert get(accel, "role", env=home) == "own"
    write("a.yaml", "role: tilde\n")
    assert get(accel, "role", "--config_file=~/a.yaml", env=home) == "tilde"


def test_a_flag_replaces_a_wrong_value(accel):
    write(OWN, "main_process_ip: <your ip>\nmixed_precision: bf16\n")
    assert "default_config.yaml:1: main_process_ip" in accel("config", "show", code=2).stderr
    flags = ("--main_process_ip", "127.0.0.1", "--mixed_precision", "no")
    assert get(accel, "mixed_precision", *flags) == "no"
    accel("launch", *flags, "true")


@pytest.mark.parametrize(
    "command", [("launch", "true"), ("config", "show"), ("config", "validate")]
)
def test_an_unknown_key_is_one_warning_unless_strict(accel, command):
    write(OWN, "main_training_port: 1\n")
    assert accel(*command).stderr.count("did you mean 'main_process_port'?") == 1
    strict = ("launch", "--strict", "true") if command[0] == "launch" else (*command, "--strict")
    assert ":1: unknown key 'main_training_port'" in accel(*strict, code=2).stderr


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        (".", "is a directory"),
        ("none.yaml", "no such config file"),
        ("/dev/zero", "limit of 1 MiB"),
    ],
)
def test_what_is_no_config_file_is_refused(accel, path, cause):
    assert cause in accel("config", "validate", "--config_file", path, code=2).stderr


def test_a_config_may_come_through_a_pipe(accel):
    assert get(accel, "role", "--config_file", "/dev/stdin", input="role: piped\n") == "piped"


def test_show_gives_each_value_its_origin(accel):
    write("a.yaml", "num_processes: 2\nenv:\n  HF_TOKEN: hunter2\nlocal_ranks_filter: 0,1\n")
    command = ("config", "show", "--config_file", "a.yaml", "--debug", "--env", "A=b")
    rows = [line.split() for line in accel(*command).stdout.splitlines()]
    assert ["num_processes", "2", "a.yaml:1"] in rows
    assert ["debug", "true", "--debug"] in rows
    assert ["num_machines", "1", "default"] in rows
    settings = json.loads(accel(*command, "--json").stdout)["settings"]
    assert settings["local_ranks_filter"] == {"value": [0, 1], "origin": "a.yaml:4"}
    assert settings["env"] == {"value": ["HF_TOKEN=***", "A=b"], "origin": "a.yaml:2, --env"}


def test_get_and_set_name_a_setting_in_any_way(accel):
    accel("config", "set", "fsdp_config.version", "2")
    accel("config", "set", "master-port", "1234")
    assert get(accel, "fsdp_version") == "2"
    assert get(accel, "main_process_port") == "1234"
    accel("config", "unset", "main_process_port")
    assert get(accel, "main_process_port", code=1) == ""
    assert "did you mean 'gpu_ids'?" in accel("config", "get", "gpu_id", code=2).stderr


@pytest.mark.parametrize(("key", "value"), [("gpu_ids", "banana"), ("main_process_port", "99999")])
def test_set_refuses_a_wrong_value(accel, key, value):
    assert f"{key} is '{value}', but must be" in accel("config", "set", key, value, code=2).stderr
    assert not OWN.exists()


def test_set_fixes_a_wrong_value_but_leaves_a_broken_file_alone(accel):
    write(OWN, "gpu_ids: banana  # mine\n")
    accel("config", "set", "gpu_ids", "all")
    assert OWN.read_text() == "gpu_ids: all  # mine\n"
    write(OWN, "gpu_ids: [\n")
    accel("config", "set", "gpu_ids", "all", code=2)
    assert OWN.read_text() == "gpu_ids: [\n"


def test_a_utf16_file_is_read_but_never_written(accel):
    saved = "role: café\r\n".encode("utf-16")
    Path("a.yaml").write_bytes(saved)
    assert get(accel, "role", "--config_file", "a.yaml") == "café"
    refused = accel("config", "set", "debug", "true", "--config_file", "a.yaml", code=2)
    assert "save it as UTF-8" in refused.stderr
    assert Path("a.yaml").read_bytes() == saved


@pytest.mark.parametrize("command", [("set", "debug", "true"), ("update",)])
def test_accelerates_file_is_copied_and_never_written(accel, command):
    text = "# mine\ndistributed_type: MULTI_CPU\nfp16: false\nmystery: 1\n"
    write(THEIRS, text)
    assert "starting from" in accel("config", *command).stderr
    assert THEIRS.read_text() == text
    assert OWN.read_text().startswith("# mine\ndistributed_type: MULTI_CPU\n")
    assert "mystery: 1\n" in OWN.read_text()


def test_default_suits_any_machine_and_replaces_only_by_force(accel):
    accel("config", "default")
    assert len(accel.plan("true", env=EIGHT_GPUS)["ranks"]) == 8
    assert "--force" in accel("config", "default", "--mixed_precision", "fp16").stderr
    assert get(accel, "mixed_precision") == "no"
    accel("config", "default", "--force", "--mixed_precision", "fp16", env=EIGHT_GPUS)
    assert len(accel.plan("true")["ranks"]) == 1
    assert get(accel, "mixed_precision") == "fp16"


@pytest.mark.parametrize("hardware", [{}, EIGHT_GPUS], ids=["login node", "GPU node"])
def test_set_writes_only_its_key(accel, hardware):
    accel("config", "set", "mixed_precision", "bf16", env=hardware)
    assert OWN.read_text() == "mixed_precision: bf16\n"
    accel("config", "unset", "mixed_precision")
    assert accel.plan("true")["warnings"] == []


def test_a_mistyped_key_decides_the_job(accel):
    write(OWN, "mixed_precison: bf16\nnum_process: 2\n")
    result = accel("launch", "printenv", "ACCELERATE_MIXED_PRECISION")
    assert result.stdout == "bf16\n" * 2
    assert ":1: unknown key 'mixed_precison' is read as 'mixed_precision'" in result.stderr


def test_an_ambiguous_key_stops_a_launch_but_not_env(accel):
    write(OWN, "parallelism_config:\n  xp_size: 2\n")
    for said in (accel("launch", "true", code=2).stderr, accel("env").stdout):
        assert all(f"parallelism_config_{kind}_size" in said for kind in ("tp", "cp", "sp"))


def test_edits_correct_the_typos_that_they_touch(accel):
    write(
        OWN, "mixed_precison: bf16  # mine\nnum_machine: 1\nfsdp_confg:\n  verison: 2\ndebgu: no\n"
    )
    accel("config", "set", "mixed_precision", "fp16")
    accel("config", "unset", "debug")
    assert OWN.read_text() == (
        "mixed_precision: fp16  # mine\nnum_machine: 1\nfsdp_confg:\n  verison: 2\n"
    )
    assert "num_machine is now num_machines" in accel("config", "update").stderr
    assert OWN.read_text() == (
        "mixed_precision: fp16  # mine\nnum_machines: 1\nfsdp_config:\n  fsdp_version: 2\n"
    )


def test_validate_finds_contradictions_between_keys(accel):
    write(
        OWN, "distributed_type: MULTI_CPU\nnum_processes: 5\nnum_machines: 2\nmain_process_ip: a\n"
    )
    assert "does not divide evenly" in accel("config", "validate", code=2).stderr


def test_a_write_follows_links_and_keeps_the_mode(accel):
    Path("real").mkdir()
    Path("real/link.yaml").symlink_to("a.yaml")
    Path("link.yaml").symlink_to("real/link.yaml")
    accel("config", "default", "--config_file", "link.yaml")
    Path("real/a.yaml").chmod(0o640)
    accel("config", "set", "debug", "on", "--config_file", "link.yaml")
    assert Path("link.yaml").is_symlink() and Path("real/link.yaml").is_symlink()
    assert "debug: true" in Path("real/a.yaml").read_text()
    assert Path("real/a.yaml").stat().st_mode & 0o777 == 0o640


def test_a_failed_write_leaves_the_old_file_whole(accel):
    write(OWN, "debug: false\n")
    failed = accel(
        *("config", "set", "debug", "true"),
        code=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4, 4)),
    )
    assert "cannot write" in failed.stderr
    assert OWN.read_text() == "debug: false\n"
    assert list(OWN.parent.iterdir()) == [OWN]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_is_valid_and_up_to_date(accel, example):
    checked = accel("config", "validate", "--strict", "--config_file", example, env=EIGHT_GPUS)
    assert "warning" not in checked.stderr
    copy = write("copy.yaml", example.read_text())
    assert "up to date" in accel("config", "update", "--config_file", copy).stderr


def test_real_files_load_and_mean_the_same_after_update(accel):
    for path in corpus():
        copy = write("copy.yaml", path.read_text())
        before = values(accel, copy)
        accel("config", "update", "--config_file", copy)
        assert values(accel, copy) == before, path
        comments = [line for line in path.read_text().splitlines() if line.startswith("#")]
        assert all(comment in Path(copy).read_text() for comment in comments), path


@pytest.mark.torch
def test_accelerate_loads_what_accel_writes(accel):
    accel("config", "default", "--config_file", "default.yaml")
    accel("config", "set", "distributed_type", "NO", "--config_file", "default.yaml")
    write("old.json", '{"distributed_type": "TPU", "fp16": true, "ipex_config": {}, "gpu_ids": 1}')
    accel("config", "update", "--config_file", "old.json")
    accel("config", "set", "fsdp_version", "2", "--config_file", "old.json")
    accel("config", "set", "max_restarts", "0", "--config_file", "old.json")
    accel("config", "--config_file", "wizard.yaml", input="no\nFSDP\n" + "\n" * 20, env=EIGHT_GPUS)
    script = """
import json, sys
from accelerate.commands.config.config_args import load_config_from_file
print(json.dumps([load_config_from_file(path).to_dict() for path in sys.argv[1:]]))
"""
    shared = [example for example in EXAMPLES if example.stem != "unattended"]
    files = ["default.yaml", "old.json", "wizard.yaml", *shared]
    default, old, wizard, *_ = json.loads(
        subprocess.check_output([sys.executable, "-c", script, *files])
    )
    assert (default["distributed_type"], default["mixed_precision"]) == ("NO", "no")
    assert (old["distributed_type"], old["mixed_precision"], old["gpu_ids"]) == ("XLA", "fp16", "1")
    assert old["fsdp_config"] == {"fsdp_version": 2}
    assert wizard["fsdp_config"]["fsdp_reshard_after_forward"] is True


def test_the_settings_page_is_up_to_date():
    made = subprocess.check_output([TEST_BIN / "settings_page"], text=True)
    assert (ROOT / "docs/reference/settings.md").read_text() == made, (
        "its first line says how to remake it"
    )


def test_changes_at_the_same_time_all_survive(accel):
    help = accel("launch", "--help-all").stdout
    keys = re.findall(r"--(\w+_(?:timeout|size|degree|grace|iters|samples)) N", help)[:20]
    assert len(keys) >= 12
    for process in [accel.start("config", "set", key, 3) for key in keys]:
        assert process.wait() == 0, process.stderr.read()
    assert [float(accel("config", "get", key, code=None).stdout or 0) for key in keys] == [3] * len(
        keys
    )


def test_unsetting_a_key_also_removes_its_typo(accel):
    write("a.yaml", "mixed_precison: fp16\nmixed_precision: bf16\ndebug: true\n")
    accel("config", "unset", "--config_file", "a.yaml", "mixed_precision")
    assert Path("a.yaml").read_text() == "debug: true\n"


def test_a_file_that_lists_gpus_does_not_run_on_the_cpu(accel):
    write("a.yaml", "gpu_ids: '0'\n")
    write("t.py", "print('ran')")
    flags = ["launch", "--config_file", "a.yaml"]
    assert "needs GPUs" in accel(*flags, "t.py", env=gpus(0), code=2).stderr
    assert accel(*flags, "--cpu", "t.py", env=gpus(0)).stdout == "ran\n"
