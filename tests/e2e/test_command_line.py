"""Flags, help, completions and the manual page."""

import re
import shutil
import subprocess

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
        "-nproc 3 -t3 -r 0 --debug=false --cpu= --",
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
    for start in (["true"], ["--", "true"]):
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
        ("train.py", "did you mean 'accel launch train.py'?"),
        ("launch --num_proceses 2 true", "did you mean '--num_processes'?"),
        ("launch", "PROGRAM is missing"),
        ("launch --num_processes", "needs a value"),
        ("launch --num_processes --cpu true", "needs a value"),
        ("launch --num_processes two true", "--num_processes is 'two', but must be a whole number"),
        ("launch --mixed_precision fp64 true", "one of no, fp16, bf16, fp8"),
        ("launch --cpu --multi_gpu true", "exclude each other"),
        ("launch --use_fsdp --use_deepspeed true", "exclude each other"),
        ("launch --nnodes 1:4 true", "needs a place to meet"),
        ("launch --nnodes 4:1 true", "write MIN:MAX"),
        ("launch --nnodes 0:4 true", "or MIN:MAX"),
        ("launch --nnodes 1:4 --rdzv_backend static true", "needs the c10d backend"),
        ("launch --tpu --tpu_cluster t.py", "TPU pods"),
        ("launch --aws_access_key_id x true", "SageMaker"),
        (
            "launch --num_processes 5 --num_machines 2 --main_process_ip 127.0.0.1 true",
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
