"""The wizard's questions, through its line prompts."""

from pathlib import Path

import pytest
import yaml

from support.jobs import TEST_BIN, write

FILE = Path("config/accel/default_config.yaml")
ENTER = [""] * 25


def gpus(count, compute="8.0"):
    return {
        "ACCEL_NVML_LIBRARY": str(TEST_BIN / "libfake_nvml.so"),
        "FAKE_NVML_GPUS": str(count),
        "FAKE_NVML_COMPUTE": compute,
    }


def wizard(accel, *answers, flags=(), **options):
    """Returns all that the wizard said."""
    return accel("config", *flags, input="".join(f"{a}\n" for a in answers), **options).stderr


def saved():
    return yaml.safe_load(FILE.read_text())


@pytest.mark.parametrize(
    ("hardware", "processes", "precision"),
    [
        ({}, 1, "no"),
        (gpus(0), 1, "no"),
        (gpus(1), 1, "bf16"),
        (gpus(4), 4, "bf16"),
        (gpus(4, "7.5"), 4, "no"),
        ({**gpus(8), "CUDA_VISIBLE_DEVICES": "4,5"}, 2, "bf16"),
    ],
)
@pytest.mark.parametrize("answers", [[""], ["no", *ENTER]], ids=["proposal", "questions"])
def test_enter_accepts_a_setup_for_any_machine(accel, answers, hardware, processes, precision):
    wizard(accel, *answers, env=hardware)
    assert saved()["mixed_precision"] == precision
    assert len(accel.plan("true", env=gpus(8))["ranks"]) == 8
    ran = accel("launch", "echo", "ran", env=hardware)
    assert ran.stdout == "ran\n" * processes
    assert "warning" not in ran.stderr


@pytest.mark.parametrize("kind", range(1, 9))
def test_every_kind_of_job_can_be_set_up_with_enter_alone(accel, kind):
    said = wizard(accel, "no", kind, *ENTER, env=gpus(2))
    assert "!" not in said and "warning" not in said
    accel("config", "validate", "--strict", env=gpus(2))


def test_it_asks_only_what_applies(accel):
    said = wizard(accel, "no", 1, *ENTER)
    assert [line for line in said.splitlines() if line.endswith("?")] == [
        "Use this setup?",
        "How should the job run?",
        "Mixed precision?",
        "Compile the model with torch.compile?",
        "Preload Python's imports, to start and restart faster?",
        "Save this setup?",
    ]


@pytest.mark.parametrize(
    ("compute", "offered"),
    [("7.5", ["fp16"]), ("8.0", ["bf16", "fp16"]), ("9.0", ["bf16", "fp16", "fp8"])],
)
def test_precisions_follow_the_compute_capability(accel, compute, offered):
    said = wizard(accel, "no", *ENTER, env=gpus(2, compute))
    assert [name for name in ("bf16", "fp16", "fp8") if f") {name}" in said] == offered


def test_each_answer_is_checked_as_it_is_given(accel):
    dialogue = [
        ("no", None),
        (99, "not one of the options 1 to 8"),
        ("multi_gpu", None),
        ("two", "'two' is not a whole number"),
        (2, None),
        (2, "2 machines are numbered 0 to 1"),
        (1, None),
        ("", "an answer is needed"),
        ("node-a:1", "without a port"),
        ("node-a", None),
        (99999, "from 0 to 65535"),
        (0, "cannot be 0"),
        ("", None),
        ("banana", "'banana' is not all"),
        ("0,7", "there is no GPU 7"),
        ("[0, 1]", None),
        (5, "cannot be divided evenly"),
        (6, "3 processes on this machine, which has 2 GPUs"),
    ]
    said = wizard(accel, *(answer for answer, _ in dialogue), *ENTER, env=gpus(4))
    complaints = [line for line in said.splitlines() if line.startswith("  ! ")]
    for line, wanted in zip(complaints, [c for _, c in dialogue if c], strict=True):
        assert wanted in line
    expected = {"num_processes": 4, "gpu_ids": "0,1", "machine_rank": 1, "main_process_port": 29500}
    assert saved().items() >= expected.items()


def test_going_back_forgets_the_branch_that_was_left(accel):
    into_deepspeed = ("no", "DEEPSPEED", "", "0,1", "", "", 3)
    wizard(accel, *into_deepspeed, *["<"] * 6, "MULTI_GPU", "", "", *ENTER, env=gpus(4))
    assert "deepspeed_config" not in saved()
    assert (saved()["gpu_ids"], saved()["num_processes"]) == ("0,1", 2)


def test_the_number_of_processes_follows_a_changed_answer(accel):
    wizard(accel, "no", "MULTI_GPU", "", "", "", "<", "<", "0,1,2", *ENTER, env=gpus(4))
    assert saved()["num_processes"] == 3


def test_deepspeed_with_its_own_file_takes_nothing_that_clashes(accel):
    write("ds.json", "{}")
    write(
        FILE,
        "distributed_type: DEEPSPEED\nmixed_precision: bf16\ndeepspeed_config:\n  zero_stage: 2\n",
    )
    said = wizard(accel, "no", "", "", "", "", "typo.json", "ds.json", *ENTER, env=gpus(2))
    assert "there is no file 'typo.json'" in said
    assert "It removes mixed_precision, zero_stage" in said
    accel("config", "validate", env=gpus(2))


def test_it_prefills_from_the_file_and_keeps_the_rest(accel):
    text = """\
# mine
distributed_type: FSDP
use_cpu: false
mystery: 1
num_machines: 1
gpu_ids: 1,2,3
num_processes: 2  # not all
mixed_precision: FP16
fsdp_config:
  fsdp_version: 1
  fsdp_sharding_strategy: HYBRID_SHARD
  fsdp_auto_wrap_policy: SIZE_BASED_WRAP
  fsdp_min_num_params: 2000
  fsdp_state_dict_type: LOCAL_STATE_DICT
  fsdp_offload_params: true
  fsdp_activation_checkpointing: true
  fsdp_forward_prefetch: true
dynamo_config:
  dynamo_backend: EAGER
"""
    write(FILE, text)
    wizard(accel, "", env=gpus(4))
    assert FILE.read_text() == text
    wizard(accel, "no", *ENTER, env=gpus(4))
    assert FILE.read_text() == text
    wizard(accel, "detect", "", env=gpus(4))
    assert FILE.read_text().startswith("# mine\nuse_cpu: false\nmystery")
    assert "fsdp_config" not in saved()
    assert len(accel.plan("true", env=gpus(4))["ranks"]) == 4


def test_wrong_values_in_the_file_are_not_kept(accel):
    write(FILE, "distributed_type: MULTI_GPU\ngpu_ids: banana\nmain_process_port: 99999\n")
    assert "gpu_ids is 'banana'" in wizard(accel, *ENTER, env=gpus(2))
    accel("config", "validate", env=gpus(2))


def test_a_broken_file_is_replaced_only_by_force(accel):
    write(FILE, "gpu_ids: [\n")
    assert "accel config --force" in wizard(accel, "", code=2)
    wizard(accel, "", flags=["--force"])
    assert saved() == {"mixed_precision": "no"}


def test_the_proposal_takes_a_file_off_the_cpu(accel):
    write(FILE, "distributed_type: 'NO'\nuse_cpu: true\nnum_processes: 1\n")
    wizard(accel, "detect", "")
    assert len(accel.plan("true", env=gpus(4))["ranks"]) == 4


def test_nothing_is_written_without_consent(accel):
    assert "nothing was saved" in wizard(accel, code=2)
    assert "nothing was saved" in wizard(accel, "no", 1, "", "", code=2)
    assert "nothing was saved" in wizard(accel, "no", 1, "", "", "", "n")
    assert not FILE.parent.exists()


def test_preload_is_written_only_if_it_is_wanted(accel):
    wizard(accel, "no", 1, "", "", "no", "yes")
    assert "preload" not in saved()
    FILE.unlink()
    wizard(accel, "no", 1, "", "", "yes", "yes")
    assert saved()["preload"] is True
