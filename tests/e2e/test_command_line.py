"""Tests accel's command line: flags, refusals, help, completions and the manual page."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.jobs import ACCEL, BIN, write


def env_of(accel, *flags):
    return accel.plan(*flags, "true")["ranks"][0]["env"]


@pytest.mark.parametrize(
    "flags",
    [
        "--num_processes 3",
        "--num-processes=3",
        "--nproc-per-node 3",
        "--nproc 3 --nnode=1",
        "--nnodes 1:1 --nproc_per_node=3",
        "--num_processes 2 --num_processes 3",
        "--num_processes=2 ---num_processes 3",
        "-nproc 3 -t3 -r 0 --debug=false --cpu=1 --",
    ],
)
def test_spellings(accel, flags):
    assert env_of(accel, *flags.split())["WORLD_SIZE"] == "3"


def test_values_arrive_as_typed(accel):
    for value in ("[a,b]", "a=b", "-x", "--", "--cpu", "'quoted'", "{}", "%%", "++", "[[aabb]]"):
        assert env_of(accel, "--standalone", f"--role={value}")["ROLE_NAME"] == value
    assert env_of(accel, "--env", "A=1", "--env", "B=x=y").items() >= {"A": "1", "B": "x=y"}.items()


def test_a_value_may_look_like_a_short_flag_or_a_list(accel):
    for value in ("-m", "-t3", "-1", "[[aabb]]", "[]", "++"):
        assert env_of(accel, "--standalone", "--role", value)["ROLE_NAME"] == value


def test_what_follows_the_program_is_its_own(accel):
    rest = ["--", "--help", "--num-processes=3", "-t3", "", "[[aabb]]", "--nope", "--role"]
    for start in (["true", "--"], ["--", "true"]):
        [rank] = accel.plan("--num_processes", 1, *start, *rest)["ranks"]
        assert rank["argv"][1:] == rest


def test_flags_and_operands_mix_where_no_program_follows(accel):
    accel("config", "set", "role", "--config_file", "a.yaml", "--", "--cpu")
    assert accel("config", "get", "--config_file=a.yaml", "role").stdout == "--cpu\n"


def test_a_flag_equal_to_the_default_beats_the_file(accel):
    write("c.yaml", "mixed_precision: fp16\ndebug: true\nnum_processes: 4")
    env = env_of(
        accel,
        "--config_file",
        "c.yaml",
        "--mixed_precision",
        "no",
        "--debug=false",
        "--num_processes",
        1,
    )
    assert env["ACCELERATE_MIXED_PRECISION"] == "no"
    assert not {"ACCELERATE_DEBUG_MODE", "RANK"} & set(env)


def test_false_means_false(accel):
    env = env_of(accel, "--use_megatron_lm", "--megatron_lm_no_load_optim", "False")
    assert env["MEGATRON_LM_NO_LOAD_OPTIM"] == "False"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("lanch x", "did you mean 'launch'?"),
        ("run x", "did you mean 'launch'?"),
        ("launch --config a.yaml true", "did you mean '--config_file'?"),
        ("launch --fp16 true", "use --mixed_precision fp16"),
        ("launch --bf16 true", "put it after the script"),
        ("train.py", "did you mean 'accel launch train.py'?"),
        ("launch --num_proceses 2 true", "did you mean '--num_processes'?"),
        ("launch", "PROGRAM is missing"),
        ("launch --num_processes", "needs a value"),
        ("launch --num_processes --cpu true", "needs a value"),
        ("launch --num_processes two true", "--num_processes is 'two', but must be a whole number"),
        ("launch --hang_timeout 10m true", "is '10m', but must be a number of seconds"),
        ("launch --nnodes 2 true", "the address of machine 0 in --master_addr"),
        ("launch --mixed_precision fp64 true", "one of no, fp16, bf16, fp8"),
        ("launch --cpu --multi_gpu true", "cannot be used together"),
        ("launch --use_fsdp --use_deepspeed true", "cannot be used together"),
        ("launch --nnodes 1:4 true", "needs a rendezvous endpoint"),
        ("launch --nnodes 4:1 true", "write --nnodes MIN:MAX"),
        ("launch --nnodes 0:4 true", "or MIN:MAX"),
        ("launch --nnodes 1:4 --rdzv_backend static true", "needs the c10d backend"),
        ("launch --tpu --tpu_cluster t.py", "TPU pods"),
        ("launch --aws_access_key_id x true", "SageMaker"),
        ("launch --master_port t.py --config_path a", "--master_port is 't.py'"),
        ("launch --rdzv_id t.py --lr 3", "--rdzv_id is 't.py'"),
        ("launch --log_dir t.py", "--log_dir is 't.py'"),
        ("launch --master_port ./train --epochs 1", "--master_port is './train'"),
        ("launch --on_failure t.py --debug true", "--on_failure is 't.py'"),
        ("launch --mixed_precision bf16 true t.py", "is not the value of any flag"),
        ("launch --hosts , true", "--hosts has an empty value"),
        ("launch --num_gpus 4 t.py", "use --nproc_per_node"),
        ("launch --include localhost:0,1 t.py", "use --gpu_ids"),
        ("launch --nnodes 1048576 --nproc_per_node 4096 --master_addr a --dry_run true", "at most"),
        (
            "launch --num_processes 5 --num_machines 2 --main_process_ip 127.0.0.1 --dry_run true",
            "--nproc_per_node",
        ),
    ],
)
def test_refusals(accel, words, message):
    result = accel(*words.split(), code=2)
    assert message in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize(
    "flags",
    [
        "--fsdp_version 2",
        "--zero_stage 2",
        "--monitor_interval 5",
        "--fp8_margin 1",
        "--downcast_bf16",
    ],
)
def test_no_flag_is_ignored_without_a_word(accel, flags):
    [warning] = accel.plan(*flags.split(), "true")["warnings"]
    assert warning.startswith(flags.split()[0] + " has no effect")


@pytest.mark.parametrize("word", ["true", "False", "1", "yes", "off"])
def test_a_switch_takes_a_truth_value_before_the_program(accel, word):
    plan = accel.plan("--same_network", word, "--debug", word, "t.py", word)["ranks"][0]
    assert plan["argv"][1:] == ["t.py", word]
    assert ("ACCELERATE_DEBUG_MODE" in plan["env"]) == (word in ("true", "1", "yes"))


@pytest.mark.parametrize("words", ["true", "false", "yes hello", "-- true t.py"])
def test_the_programs_true_and_yes_still_run(accel, words):
    argv = accel.plan("--cpu", *words.split())["ranks"][0]["argv"]
    assert [argv[0].split("/")[-1], *argv[1:]] == words.removeprefix("-- ").split()


def test_true_as_the_program_is_not_run_in_silence_after_a_switch(accel):
    assert "accel takes 'true' as the program to run" in accel("launch", "--debug", "true").stderr


def test_a_folder_named_after_a_script_is_a_value(accel):
    for _ in range(2):
        accel("launch", "--log_dir", "logs/train.py", "true")


def test_output_that_cannot_be_written_is_an_error(accel):
    with open("/dev/full", "w") as full:
        assert "cannot write" in accel("config", "show", stdout=full, code=1).stderr


def test_no_flag_takes_an_empty_value(accel):
    flags = re.findall(r"(--\w+)( [A-Z]+)?", accel("launch", "--help-all").stdout)
    takes_value = {flag for flag, value in flags if value}
    assert len(takes_value) > 100
    for words in [*([flag, ""] for flag in takes_value), ["--cpu="], ["--config_file="]]:
        assert "empty value" in accel("launch", *words, "true", code=2).stderr, words


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ([" "], "it is a space"),
        ([" --num_processes", "2"], "starts with a space"),
        (["--role", " "], "it is a space"),
        (["t.py\r"], "carriage return"),
        (["--num_processes\u00a02", "true"], "no-break space"),
        (["--num_processes", "2\u200b", "true"], "zero-width space"),
        (["\u2013num_processes", "2"], "en dash"),
    ],
)
def test_an_invisible_character_is_named(accel, words, name):
    result = accel("launch", "--cpu", *words, code=None)
    assert result.returncode in (2, 127) and name in result.stderr


def test_local_rank_is_replaced_under_torchruns_flags(accel):
    words = ["${local_rank}", "a$local_rank.", "$local_ranks", "$${local_rank}", "$$ $HOME"]
    argv = accel.plan("--nproc_per_node", 2, "t.py", *words)["ranks"][1]["argv"]
    assert argv[2:] == ["1", "a1.", "$local_ranks", "${local_rank}", "$$ $HOME"]
    assert accel.plan("--num_processes", 2, "t.py", *words)["ranks"][1]["argv"][2:] == words
    write("t.py", "import sys; print(*sys.argv[1:])")
    result = accel(
        "launch", "--nproc_per_node", 2, "--preload_modules", "json", "t.py", "x", words[0]
    )
    assert sorted(result.stdout.splitlines()) == ["x 0", "x 1"]


def test_a_dry_run_is_safe_to_paste(accel):
    write("c.yaml", 'env:\n  HF_TOKEN: hunter2\n  TITLE: "a\\e[2J\\nb"\n')
    words = [
        "--config_file",
        "c.yaml",
        "--role",
        "[[aabb]]",
        "--standalone",
        "t.py",
        "--api_key",
        "hunter2",
    ]
    text = accel("launch", "--dry_run", *words).stdout
    assert "hunter2" not in text and "HF_TOKEN=***" in text
    assert "TITLE=a\\x1b[2J\\x0ab\n" in text and "ROLE_NAME=[[aabb]]\n" in text
    assert accel.plan(*words)["ranks"][0]["env"]["HF_TOKEN"] == "***"


@pytest.mark.torch
def test_accelerates_other_commands(accel):
    write(
        "old.yaml", "distributed_type: FSDP\nfsdp_config:\n  fsdp_sharding_strategy: FULL_SHARD\n"
    )
    accel("to-fsdp2", "--config_file", "old.yaml", "--output_file", "new.yaml")
    assert accel("config", "get", "--config_file", "new.yaml", "fsdp_version").stdout == "2\n"


@pytest.mark.parametrize("name", ["estimate-memory", "merge-weights", "to-fsdp2", "tpu-config"])
def test_without_accelerate_they_say_what_to_install(accel, name):
    Path(write("bare", f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')).chmod(0o755)
    result = accel(name, "--help", env={"PYTHON_EXEC": "./bare"}, code=127)
    assert result.stderr.endswith("-m pip install accelerate\n")


def test_help(accel):
    assert re.fullmatch(r"accel \d+\.\d+\.\d+\n", accel("--version").stdout)
    short = accel("launch", "--help").stdout
    assert len(short.splitlines()) <= 60
    assert "--fsdp_version" in accel("launch", "--help-all").stdout
    for command in re.findall(r"^  ([a-z]+(?: [a-z]+)?)  +[A-Z]", accel("--help").stdout, re.M):
        assert "Examples:\n" in accel(*command.split(), "--help").stdout


def test_completion_candidates(accel):
    def offered(*words):
        return [
            line.split("\t")[0] for line in accel("completion", "words", *words).stdout.splitlines()
        ]

    assert offered("la") == ["launch"]
    assert offered("launch", "--num_p") == ["--num_processes"]
    assert offered("launch", "--num-p") == ["--num-processes"]
    assert offered("launch", "--mixed_precision", "fp") == ["fp16", "fp8"]
    assert offered("launch", "--nproc", "g") == ["gpu"]
    assert offered("launch", "--mixed_precision", "=", "b") == ["bf16"]
    assert offered("config", "set", "--config_file", "a.yaml", "debug", "t") == ["true"]
    assert offered("launch", "--cpu", "train.py", "--n") == []


SHELLS = {
    "bash": "source <(accel completion bash); COMP_WORDS=(accel launch --mixed); "
    'COMP_CWORD=2; _accel accel; echo "$COMPREPLY"',
    "zsh": "compdef() {}; _describe() { print -l -- ${(P)2} }; source <(accel completion zsh); "
    "words=(accel launch --mixed); CURRENT=3; _accel",
    "fish": "accel completion fish | source; complete -C 'accel launch --mixed'",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_completion_in_a_real_shell(accel, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    env = accel.environment()
    env["PATH"] = f"{BIN}:{env['PATH']}"
    out = subprocess.check_output([shell, "-c", SHELLS[shell]], env=env, text=True)
    assert out.startswith("--mixed_precision")


@pytest.mark.skipif(not shutil.which("groff"), reason="groff is not installed")
def test_the_manual_page_renders():
    page = subprocess.check_output([ACCEL, "man"])
    result = subprocess.run(
        ["groff", "-man", "-Tascii", "-P-cbou", "-wall"], input=page, capture_output=True
    )
    assert result.stderr == b""
    assert b"--hang_timeout" in result.stdout


@pytest.mark.parametrize(
    ("words", "warning"),
    [
        ("./torchrun --nproc_per_node 2 t.py", "'torchrun' is itself a launcher"),
        ("accel launch t.py", "'accel' is itself a launcher"),
        ("-m torch.distributed.run t.py", "'torch.distributed.run' is itself a launcher"),
        ("python3 -m torch.distributed.run t.py", "'torch.distributed.run' is itself a launcher"),
        ("python3", "'python3' is given no script"),
        ("--local_ranks_filter 5 true", "names no rank of a job with 2 processes"),
        ("--tee 0:1,2:3 true", "tee names rank 2, which is not in a job with 2 processes"),
        ("--redirects 5:3 true", "redirects names rank 5"),
    ],
)
def test_a_slip_that_would_succeed_gets_a_warning(accel, words, warning):
    assert warning in accel("launch", "--dry_run", "--nproc_per_node", 2, *words.split()).stderr


@pytest.mark.parametrize("words", ["python3 -m json.tool", "--local_ranks_filter 1,5 true"])
def test_a_sound_command_gets_no_warning(accel, words):
    assert (
        "warning" not in accel("launch", "--dry_run", "--nproc_per_node", 2, *words.split()).stderr
    )


def test_a_script_after_another_command_is_sent_to_launch(accel):
    assert "did you mean 'accel launch t.py'?" in accel("test", "t.py", code=2).stderr
