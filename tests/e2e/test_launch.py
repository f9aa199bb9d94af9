"""Starting ranks: the contract, finding the program, ports and devices."""

import json
import os
import resource
import socket
import subprocess
from pathlib import Path

import pytest

from support.jobs import ACCEL, MISBEHAVE, gpus, ranks_ready, write

DUMP = """
    import json, os, sys
    print(json.dumps({"argv": sys.argv[1:], **os.environ}))
"""


def run_dump(accel, *flags, arguments=(), **options):
    out = accel("launch", *flags, write("dump.py", DUMP), *arguments, **options).stdout
    return sorted(map(json.loads, out.splitlines()), key=lambda seen: seen.get("RANK"))


def test_cpu_ranks_get_the_contract(accel):
    ranks = run_dump(
        accel, "--cpu", "--num_processes", 3, env={"TORCHELASTIC_USE_AGENT_STORE": "True"}
    )
    assert [seen["RANK"] for seen in ranks] == ["0", "1", "2"]
    for seen in ranks:
        assert seen["LOCAL_RANK"] == seen["ROLE_RANK"] == seen["RANK"]
        assert seen["WORLD_SIZE"] == seen["LOCAL_WORLD_SIZE"] == seen["ROLE_WORLD_SIZE"] == "3"
        assert (seen["GROUP_RANK"], seen["GROUP_WORLD_SIZE"]) == ("0", "1")
        assert seen["MASTER_ADDR"] == "127.0.0.1"
        assert seen["MASTER_PORT"] == ranks[0]["MASTER_PORT"] != "0"
        assert seen["ACCELERATE_USE_CPU"] == "true"
        assert "TORCHELASTIC_USE_AGENT_STORE" not in seen
        assert "ACCELERATE_GRADIENT_ACCUMULATION_STEPS" not in seen


def test_the_dry_run_is_what_runs(accel):
    flags = ("--nproc_per_node", 2, "--mixed_precision", "bf16", "--env", "A=b c")
    real = run_dump(accel, *flags)
    for planned, seen in zip(accel.plan(*flags, "dump.py")["ranks"], real, strict=True):
        known = {name: value for name, value in planned["env"].items() if value != "<auto>"}
        assert known == {name: seen[name] for name in known}
        assert planned["env"]["MASTER_PORT"] == "<auto>"
        assert seen["A"] == "b c"


def test_a_plain_run_clears_inherited_ranks(accel):
    [seen] = run_dump(accel, env={"LOCAL_RANK": "3", "RANK": "3", "WORLD_SIZE": "8"})
    assert not {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_PORT"} & set(seen)


@pytest.mark.parametrize("flags", [("--nproc_per_node", 1), ("--standalone",), ("--multi_gpu",)])
def test_other_worlds_of_one_get_the_contract(accel, flags):
    [seen] = run_dump(accel, *flags, "--checks", "off", env=gpus(1))
    assert (seen["RANK"], seen["WORLD_SIZE"]) == ("0", "1")


def test_all_after_the_program_is_the_programs(accel):
    arguments = ["--num_processes", "9", "--help", "--note", "two words", "", "--", "-m", "ü\n"]
    [seen] = run_dump(accel, arguments=arguments)
    assert seen["argv"] == arguments


def test_a_module_runs_under_python(accel):
    write("package/job.py", "import os; print(__name__, os.environ['WORLD_SIZE'])")
    assert accel("launch", "--num_processes", 2, "-m", "package.job").stdout == "__main__ 2\n" * 2


def test_the_start_line(accel):
    write("c.yaml", "mixed_precision: bf16")
    flags = ("--config_file", "c.yaml", "--num_processes", 2, MISBEHAVE)
    assert (
        accel("launch", *flags).stderr == "accel: 1 machine × 2 ranks, CPU, bf16, config c.yaml\n"
    )
    assert accel("launch", "--quiet", *flags).stderr == ""


@pytest.mark.parametrize(
    ("content", "mode", "code", "words"),
    [
        (None, 0, 127, "cannot find the program"),
        ("#!/bin/sh\n", 0o644, 126, "chmod +x"),
        ("#!/bin/sh\r\n", 0o755, 127, "CRLF"),
        ("echo hello\n", 0o755, 126, "#! line"),
    ],
)
def test_a_program_that_cannot_run(accel, content, mode, code, words):
    if content:
        Path("job").write_bytes(content.encode())
        Path("job").chmod(mode)
    stderr = accel("launch", "--num_processes", 2, "job", code=code).stderr
    assert stderr.count(words) == 1


def test_a_notebook_is_named_as_such(accel):
    Path("train.ipynb").write_text("{}")
    assert "call accel_launch.notebook_launcher" in accel("launch", "train.ipynb", code=126).stderr


def test_a_dry_run_only_warns_of_what_is_missing(accel):
    plan = accel.plan("--num_processes", 4, "absent.py", env=gpus(2))
    assert len(plan["ranks"]) == 4
    assert len(plan["warnings"]) == 2


def test_a_busy_port_gives_way_to_a_free_one(accel):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        ranks = run_dump(accel, "--num_processes", 2, "--main_process_port", port)
    assert int(ranks[0]["MASTER_PORT"]) not in (0, port)


def test_two_jobs_never_share_a_port(accel):
    script = "echo $MASTER_PORT; exec $0 touch=ready0 await=done"
    first = accel.start("launch", "--nproc_per_node", 1, "sh", "-c", script, MISBEHAVE)
    ranks_ready(1)
    port = first.stdout.readline().strip()
    assert run_dump(accel, "--master_port", port)[0]["MASTER_PORT"] != port
    Path("done").touch()
    first.communicate()


def test_cpu_ranks_share_the_allowed_cores(accel):
    cores = sorted(os.sched_getaffinity(0))

    def threads(ranks, mask, **env):
        plan = accel.plan(
            "--cpu",
            "--num_processes",
            ranks,
            "true",
            env=env,
            preexec_fn=lambda: os.sched_setaffinity(0, mask),
        )
        return plan["ranks"][0]["env"].get("OMP_NUM_THREADS")

    assert threads(1, cores[:1]) == "1"
    assert threads(2 * len(cores), cores) == "1"
    assert threads(2, cores, OMP_NUM_THREADS="7") is None


def test_one_rank_for_each_gpu(accel):
    assert len(run_dump(accel, env=gpus(4))) == 4
    assert len(run_dump(accel, env={**gpus(8), "CUDA_VISIBLE_DEVICES": "4,5"})) == 2
    assert (
        "1 rank, CPU"
        in accel("launch", MISBEHAVE, env={**gpus(8), "CUDA_VISIBLE_DEVICES": ""}).stderr
    )


def test_more_ranks_than_gpus(accel):
    stderr = accel("launch", "--num_processes", 4, MISBEHAVE, env=gpus(2), code=2).stderr
    assert "4 processes" in stderr and "2 GPUs" in stderr and "--oversubscribe" in stderr
    assert len(run_dump(accel, "--num_processes", 4, "--oversubscribe", env=gpus(2))) == 4


def test_a_broken_nvml_is_no_reason_to_refuse(accel):
    result = accel(
        "launch", "--multi_gpu", "--num_processes", 2, MISBEHAVE, "say=ran", env=gpus(2, fail="18")
    )
    assert "Driver/library version mismatch" in result.stderr
    assert result.stdout == "ran\n" * 2


def test_cpu_jobs_never_open_nvml(accel):
    assert accel("launch", "--cpu", MISBEHAVE, "say=ran", env=gpus(2, hang="1")).stdout == "ran\n"


def test_accel_links_neither_torch_nor_cuda():
    libraries = [
        line.split()[0] for line in subprocess.check_output(["ldd", ACCEL], text=True).splitlines()
    ]
    assert any(name.startswith("libc.so") for name in libraries)
    assert not [
        name
        for name in libraries
        if any(x in name for x in ("torch", "c10", "cuda", "nvidia", "hwloc"))
    ]


def test_many_ranks_under_a_low_descriptor_limit(accel):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    out = accel(
        "launch",
        "--num_processes",
        100,
        "sh",
        "-c",
        "ulimit -n",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, hard)),
    ).stdout
    assert out == "64\n" * 100


def test_ranks_inherit_no_descriptor_or_signal_mask_of_accels(accel):
    out = accel("launch", "--num_processes", 2, "--log_dir", "logs", "ls", "/proc/self/fd").stdout
    assert sorted(out.split()) == sorted(["0", "1", "2", "3"] * 2)
    status = accel("launch", "grep", "^SigBlk", "/proc/self/status").stdout
    assert int(status.split()[1], 16) == 0


def test_ranks_are_pinned(accel):
    script = write("cpus.py", "import os; print(sorted(os.sched_getaffinity(0)))")
    flags = ("--cpu", "--num_processes", 2, "--enable_cpu_affinity", script)
    planned = [rank["cpus"] for rank in accel.plan(*flags)["ranks"]]
    assert sorted(map(json.loads, accel("launch", *flags).stdout.splitlines())) == sorted(planned)


def test_hwloc_finds_the_cores_near_each_gpu(accel):
    first, second = [*sorted(os.sched_getaffinity(0)), None][:2]
    if second is None or second > 30:
        pytest.skip("needs two low-numbered CPUs")

    def sets(cpus, nodes):
        masks = {"cpuset": cpus, "nodeset": nodes}
        return " ".join(f'{name}="{m:#x}" complete_{name}="{m:#x}"' for name, m in masks.items())

    def package(node, cpu, bus):
        own = sets(1 << cpu, 1 << node)
        return f"""<object type="Package" os_index="{node}" {own}>
          <object type="NUMANode" os_index="{node}" {own}/>
          <object type="PU" os_index="{cpu}" {own}/>
          <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[0{bus}-0{bus}]">
            <object type="PCIDev" pci_busid="0000:0{bus}:00.0"
                    pci_type="0302 [10de:20b0] [10de:1463] a1"/>
          </object></object>"""

    write(
        "machine.xml",
        f"""<?xml version="1.0" encoding="UTF-8"?>
<topology version="2.0"><object type="Machine" os_index="0" {sets(1 << first | 1 << second, 3)}>
{package(0, first, bus=2)}{package(1, second, bus=1)}</object></topology>\n""",
    )
    plan = accel.plan(
        "--numa_binding", "node", "true", env={**gpus(2), "HWLOC_XMLFILE": "machine.xml"}
    )
    assert [rank["cpus"] for rank in plan["ranks"]] == [[second], [first]]
