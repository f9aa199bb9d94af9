"""accelerate and torchrun as oracles. docs/reference/differences.md explains each difference."""

import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.jobs import ROOT, gpus

pytestmark = pytest.mark.torch

COMPARED = re.compile(r"ACCELERATE_|FSDP_|MEGATRON_LM_|PARALLELISM_CONFIG_|CUDA_VISIBLE|PYTHONPATH")
CORPUS = os.environ.get("ACCEL_CONFIG_CORPUS")
CONFIGS = sorted(Path(CORPUS).resolve().glob("*/*.yaml")) if CORPUS else []
CONFIGS += sorted((ROOT / "configs").glob("*.yaml"))

# What accel sets although accelerate drops the setting that asks for it.
ONLY_ACCEL = re.compile(r"ACCELERATE_DEEPSPEED_OFFLOAD_\w+_NVME_PATH")


def normal(variables):
    """Workers read truth values and names in any spelling."""
    truth = {"true": "1", "false": "0"}
    return {
        name: truth.get(value.lower(), value.lower().removesuffix(".0"))
        for name, value in variables.items()
        if COMPARED.match(name) and not ONLY_ACCEL.match(name) and os.environ.get(name) != value
    }


@pytest.fixture
def oracle(monkeypatch):
    """Returns the variables that `accelerate launch WORDS` would give its workers."""
    from accelerate.commands import launch
    from accelerate.utils import launch as prepare

    seen = {}
    monkeypatch.setattr(prepare, "is_fp8_available", lambda: True)
    monkeypatch.setattr(prepare, "is_port_in_use", lambda port: False)
    monkeypatch.setattr(prepare, "_get_mpirun_args", lambda: ("mpirun", "-f", "-n", "-ppn", ""))
    monkeypatch.setattr(launch, "default_config_file", "absent.yaml")
    for name, variables in {
        "simple_launcher": lambda args: prepare.prepare_simple_launcher_cmd_env(args)[1],
        "multi_gpu_launcher": prepare.prepare_multi_gpu_env,
        "deepspeed_launcher": lambda args: prepare.prepare_deepspeed_cmd_env(args)[1],
    }.items():
        monkeypatch.setattr(
            launch, name, lambda args, variables=variables: seen.update(variables(args))
        )

    def run(words):
        seen.clear()
        launch.launch_command(launch.launch_command_parser().parse_args([*words, "t.py"]))
        return normal(seen)

    return run


def planned(accel, words):
    variables = accel.plan(*words, "t.py", env=gpus(8))["ranks"][0]["env"]
    observer, _, rest = variables.pop("PYTHONPATH").partition(":")
    assert observer.endswith("/observer")
    # accel makes paths absolute, and accelerate passes them as they were typed.
    variables = {name: value.removeprefix(f"{os.getcwd()}/") for name, value in variables.items()}
    return normal(variables | ({"PYTHONPATH": rest} if rest else {}))


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_config_files(accel, oracle, path):
    text = path.read_text()
    if re.search(r"^[^#\n]*(SAGEMAKER|XLA|mpirun_hostfile|deepspeed_hostfile)", text, re.M):
        pytest.skip("started by other means than ranks with variables")
    words = ["--config_file", str(path)]
    if not re.search(r"^num_processes", text, re.M):
        words += ["--num_processes", "1" if re.search(r"type: .NO", text) else "2"]
    try:
        expected = oracle(words)
    except ValueError as error:
        assert "unknown keys" in str(error)
        pytest.skip("accelerate rejects this file")
    # accelerate exports this one by indexing the characters of "(false, false, false)".
    if "override_linear_precision: (" in text:
        expected |= {f"ACCELERATE_FP8_OVERRIDE_{name}": "0" for name in ("FPROP", "DGRAD", "WGRAD")}
    if fields := expected.get("ACCELERATE_CONFIG_DS_FIELDS"):
        expected["ACCELERATE_CONFIG_DS_FIELDS"] = fields.replace(
            "seq_parallel_communication_data_type,", ""
        )
    assert planned(accel, words) == expected


ENGINES = {
    "--multi_gpu": ("dynamo_",),
    "--use_fsdp": ("fsdp_", "dynamo_", "parallelism_config_"),
    "--use_megatron_lm": ("megatron_lm_", "dynamo_"),
    "--use_deepspeed": ("zero", "offload_", "gradient_", "deepspeed_moe"),
}
VALUES = {
    "fsdp_sharding_strategy": ["FULL_SHARD", "HYBRID_SHARD"],
    "fsdp_reshard_after_forward": ["true", "False", "SHARD_GRAD_OP"],
    "fsdp_auto_wrap_policy": ["SIZE_BASED_WRAP", "NO_WRAP"],
    "fsdp_backward_prefetch": ["BACKWARD_POST"],
    "fsdp_state_dict_type": ["FULL_STATE_DICT"],
    "fsdp_transformer_layer_cls_to_wrap": ["Block,Head"],
    "offload_optimizer_device": ["cpu", "none"],
    "offload_param_device": ["nvme"],
    "parallelism_config_cp_comm_strategy": ["alltoall"],
    "parallelism_config_sp_seq_length": ["512"],
    "fp8_override_linear_precision": ["true,false,true"],
    "dynamo_backend": ["inductor", "no", "eager"],
}


def random_flags(generator, actions):
    engine = generator.choice(list(ENGINES))
    precision = generator.choice(["no", "fp16", "bf16", "fp8"])
    words = [engine, "--num_processes", "2", "--mixed_precision", precision]
    starts = (*ENGINES[engine], "debug", "enable_cpu_affinity", "fp8_")
    for action in actions:
        if not action.dest.startswith(starts) or generator.random() < 0.6:
            continue
        words.append(generator.choice([f"--{action.dest}", "--" + action.dest.replace("_", "-")]))
        by_type = {int: ["1", "2"], float: ["0.25", "1.0"], bool: ["True"]}
        if action.nargs != 0:
            values = (
                VALUES.get(action.dest)
                or action.choices
                or by_type.get(action.type, ["true", "false"])
            )
            words.append(generator.choice(values))
    if engine == "--use_fsdp" and generator.random() < 0.5:
        words.append("--use_parallelism_config")
    if generator.random() < 0.3:
        words += ["--gpu_ids", "2,5"]
    return words


def test_generated_flag_sets(accel, oracle):
    from accelerate.commands.launch import launch_command_parser

    generator = random.Random(0)
    for _ in range(150):
        words = random_flags(generator, launch_command_parser()._actions)
        assert planned(accel, words) == oracle(words), words


def test_every_flag_of_both_is_known(accel):
    from accelerate.commands.launch import launch_command_parser
    from torch.distributed.run import get_args_parser

    known = set(re.findall(r"(?<![\w-])--?\w+", accel("launch", "--help-all").stdout))
    theirs = {
        re.sub(r"(?<=\w)-", "_", flag)
        for parser in (launch_command_parser(), get_args_parser())
        for action in parser._actions
        for flag in action.option_strings
    }
    assert len(theirs) > 140
    assert theirs - known == {"-h", "--help"} - known


@pytest.mark.parametrize(
    "words",
    [
        "t.py -- --depth=24",
        "t.py -- -- a",
        "t.py a -- b",
        "t.py --",
        "-- t.py -- a",
        "-m package -- --depth=24",
    ],
)
def test_a_double_dash_is_dropped_where_both_drop_it(accel, words):
    from accelerate.commands.launch import launch_command_parser
    from torch.distributed.run import get_args_parser

    argv = accel.plan(*words.split())["ranks"][0]["argv"]
    for parser in (launch_command_parser(), get_args_parser()):
        theirs = parser.parse_args(words.split())
        assert argv[argv.index(theirs.training_script) + 1 :] == theirs.training_script_args


def test_workers_see_what_torchrun_gives_them(accel):
    flags = ["--nproc-per-node=2", "--max-restarts=3", "--role=trainer", "--no-python"]
    program = ["sh", "-c", "env > $0$RANK"]
    subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *flags, *program, "theirs"],
        check=True,
        capture_output=True,
    )
    accel("launch", *flags, *program, "ours")
    names = re.compile(
        r"(\w*RANK|\w*WORLD_SIZE|ROLE_NAME|TORCHELASTIC_\w*RESTART\w*|TORCH_NCCL\w+)="
    )
    for rank in range(2):
        theirs, ours = (
            set(filter(names.match, Path(f"{who}{rank}").read_text().splitlines()))
            for who in ("theirs", "ours")
        )
        assert len(theirs) >= 12
        assert ours == theirs
