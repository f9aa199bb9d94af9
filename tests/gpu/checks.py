"""The checks, by name. Each has one or more cases, which raise Failed or NotChecked."""

from __future__ import annotations

import json
import os
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpu import pace, profiled, zoo
from gpu.machine import NUMBERS, Machine, expect

HERE = Path(__file__).resolve().parent
JOB = HERE / "job.py"
# Lets a job import accel_launch.
PACKAGE = {"PYTHONPATH": f"{HERE.parents[1] / 'lib/python'}:{os.environ.get('PYTHONPATH', '')}"}


def nvml(machine: Machine) -> str:
    machine.require_real_gpu()
    fields = "index,name,memory.total,compute_cap,pci.bus_id,driver_version"
    table = machine.run("nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits")
    found = json.loads(machine.accel("env", "--json", "--probe_timeout", 60))["gpus"]
    own = [
        f"{gpu['index']}, {gpu['name']}, {gpu['memory'] >> 20}, {gpu['compute_capability']}, "
        f"{gpu['pci_address']}, {found['driver']}"
        for gpu in found["devices"] or []
    ]
    expect(own == table.splitlines(), "the two differ", "\n".join([*own, table]))
    return f"{len(own)} × {found['devices'][0]['name']}, driver {found['driver']}"


def runtime(machine: Machine) -> str:
    layouts = [["--nproc_per_node", 1, *["--cpu"] * (not machine.gpus)], machine.most]
    for flags in layouts:
        ranks = ["--env", f"EXPECTED_WORLD_SIZE={flags[1]}"]
        suite = [*machine.program("runtime_test"), "--order", "decl"]
        output = machine.accel("launch", *flags, *ranks, *suite, env=NUMBERS)
        expect(not machine.gpus or "backend: nccl" in output, "it did not use NCCL", output)
    return "on 1 rank" + ("" if machine.cannot_share else " and on 2")


def test(worker: str, precision: str, machine: Machine) -> str:
    flags = ["--worker", worker, "--mixed_precision", precision, *machine.everything]
    output = machine.accel("test", *flags, env=NUMBERS)
    connected = re.search(rf"^connection +ok +{machine.backend}", output, re.M)
    expect(connected, f"it did not use {machine.backend}", output)
    return ", ".join(f"{worker} {rate}" for rate in re.findall(r"\S+ GB/s", output))


def framework(package: str, mode: str, machine: Machine) -> str:
    machine.require_gpus()
    machine.require_package(package)
    flags = ["--multi_gpu", "--num_processes", *machine.pair[1:]]
    output = machine.accel("launch", *flags, JOB, mode, env=NUMBERS)
    expect(output.count("learned 3.0 on cuda over nccl") == 2, "it learned wrongly", output)
    return ""


def own_notebook(machine: Machine) -> str:
    flags = machine.most
    output = machine.run(machine.python, JOB, "notebook", "accel_launch", *flags, env=PACKAGE)
    ranks = int(str(flags[1]))
    expect(f"counted {[ranks] * ranks}" in output, "the ranks' results are wrong", output)
    return ""


def accelerates_notebook(machine: Machine) -> str:
    """This is the failure that accel's notebook_launcher exists to prevent."""
    machine.require_gpus()
    machine.require_package("accelerate")
    output = machine.run(machine.python, JOB, "notebook", "accelerate", *machine.pair, code=1)
    expect("forked subprocess" in output, "it failed for another reason", output)
    return "accelerate's fails, as expected"


def launch(machine: Machine) -> str:
    worker = machine.build / "tests/bin/runtime_worker"
    output = machine.run(worker, "launch", "identify", env=NUMBERS)
    expect(output.count(" of 2, local ") == 2, "two ranks did not answer", output)
    return "over Gloo, since they share the GPU" if machine.gpus == 1 else ""


def preload(machine: Machine) -> str:
    flags = machine.most
    restart = ["--max_restarts", 1, "--env", "FAIL_ONCE=1"]
    output = machine.accel("launch", "--preload", *restart, *flags, JOB, "count")
    expect("the first attempt fails" in output, "the first attempt did not fail", output)
    expect(output.count(f"{flags[1]} forked") == flags[1], "the ranks were not forked", output)
    return ""


def autosave(flags: list[object], machine: Machine) -> str:
    """A Trainer job saves when a rank gets SIGTERM, and at an interval before one is killed."""
    machine.require_gpus()
    machine.require_package("transformers")
    settings = {"use_cpu": False, "max_steps": 14, "save_steps": 100, "eval_steps": 5}
    settings["load_best_model_at_end"] = False
    program = [HERE.parent / "autosave/jobs/trainer_job.py", json.dumps(settings)]
    faults = {"FAULTS": "forward:2:1:term forward:13:0:kill", "PAUSE": "0.3", **NUMBERS}
    layout = [*flags, "--num_processes", *machine.pair[1:], "--max_restarts", 2, "--autosave", 1]
    output = machine.accel("launch", *layout, *program, env=faults)
    resumed = re.findall(r"resuming at step (\d+)", output)
    expect(len(resumed) == 2 and int(resumed[1]) > int(resumed[0]), "it did not resume", output)
    expect("rescued" not in output, "it made a rescue, which is not safe on GPUs", output)
    if machine.is_standin:  # Real kernels may add up in another order on each run.
        undisturbed = machine.accel("launch", *layout, *program, env=NUMBERS)
        weights = set(re.findall(r"weights: \w+", output + undisturbed))
        expect(len(weights) == 1, "the weights differ from an undisturbed run's", output)
    return ""


def checkpointer(machine: Machine) -> str:
    """A hand-written loop resumes with its weights, and with each rank's own GPU's random state."""
    machine.require_gpus()
    command = ["launch", *machine.pair, "--max_restarts", 1, JOB, "checkpointer"]
    undisturbed = machine.accel(*command, env={**PACKAGE, **NUMBERS})
    resumed = machine.accel(*command, env={**PACKAGE, **NUMBERS, "STOP_ONCE": "1"})
    expect("resuming at step" in resumed, "it did not resume", resumed)
    expected, found = (sorted(re.findall("result: .*", each)) for each in (undisturbed, resumed))
    expect(len(found) == 2 and found == expected, f"it ends with {found}, not {expected}", resumed)
    return ""


def finding(mode: str, ranks: int, says: str, machine: Machine) -> str:
    """Runs a job of wrong_training.py, which must get the finding `says`, or none if that is ""."""
    machine.require_gpus(2 if mode == "all_on_gpu_0" else 1)
    layout = machine.pair if ranks == 2 else ["--nproc_per_node", 1]
    program = [HERE / "wrong_training.py", mode]
    # The stand-in computes its numbers on the CPU, which it cannot do during a capture.
    env = {} if "capture" in mode else NUMBERS
    output = machine.accel("launch", *layout, *program, env=env)
    warnings = " ".join(re.findall(r"accel: warning: .*\n  .*", output))
    expect(says in warnings if says else not warnings, "the finding is wrong", output)
    return ""


def native_verdict(program: str, code: int, verdict: str, machine: Machine) -> str:
    """The last of two C++ ranks misbehaves, while the other waits for it."""
    limits = ["--hang_timeout", machine.hang_timeout] if code == 124 else []
    worker = [*machine.program("runtime_worker"), program]
    report = machine.accel("launch", *machine.pair, *limits, *worker, code=code)
    expect(re.search(verdict, report, re.S), f"the report does not say /{verdict}/", report)
    return ""


def native_timeout(machine: Machine) -> str:
    worker = [*machine.program("runtime_worker"), "hangs_before_reduce"]
    env = {"TIMEOUT": str(2 * machine.hang_timeout), **zoo.QUICK_ABORT}
    report = machine.accel("launch", *machine.pair, *worker, code=None, env=env)
    named = re.search("job failed.*: rank 1 .* never entered", report)
    expect(named, "the rank that stayed away is not named", report)
    return ""


def occupied(machine: Machine) -> str:
    machine.require_real_gpu()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([machine.python, JOB, "occupy"], **pipes) as other:  # type: ignore[call-overload]
        other.stdout.readline()
        report = machine.accel("launch", "--nproc_per_node", 1, "false", code=1)
    expect("taken by" in report, "the report does not say so", report)
    return ""


def step(machine: Machine) -> str:
    if machine.is_standin:
        machine.require_real_gpu()
    widths = [64, 1024]
    programs = [machine.build / "tests/bin/bench-worker", HERE.parent / "bench" / "worker.py"]
    times = []
    for program in programs:
        flags = [*machine.everything, "--num_cpu_threads_per_process", 1]
        output = machine.accel("launch", *flags, program, "step", *widths)
        record = json.loads(next(line for line in output.splitlines() if line.startswith("{")))
        expect(record["backend"].startswith(machine.backend), "it used another backend", output)
        times.append(record["seconds"])
    return "; ".join(
        f"width {width}: {own * 1e3:.3g} ms against {peer * 1e3:.3g} ms"
        for width, own, peer in zip(widths, *times, strict=True)
    )


#: It returns a detail for the table, which may be empty.
Case = Callable[[Machine], str]


@dataclass(frozen=True)
class Check:
    title: str
    cases: dict[str, Case]
    alone: bool = (
        False  # Whether it measures time or fills a GPU, so that nothing may run beside it.
    )


def kinds(*results: str) -> dict[str, Case]:
    chosen = [kind for kind in zoo.ON_NCCL if kind.results[0] in results]
    return {kind.name: partial(zoo.check_kind, kind) for kind in chosen}


CHECKS = {
    "nvml": Check("NVML against nvidia-smi", {"gpus": nvml}),
    "test": Check(
        "accel test, in fp32, bf16 and fp16",
        {
            f"{worker}_{name}": partial(test, worker, name.replace("fp32", "no"))
            for worker in ("native", "python")
            for name in ("fp32", "bf16", "fp16")
        },
    ),
    "runtime": Check(
        "The C++ runtime's tests, failures and hangs",
        {
            "suite": runtime,
            "launch_after_cuda": launch,
            "returns_1": partial(native_verdict, "returns_1", 1, "rank 1 .* exited with code 1"),
            "throws": partial(native_verdict, "throws", 1, "failed.*: rank 1 .*the data is bad"),
            "hangs": partial(native_verdict, "hangs", 124, "; rank 1 .* never entered barrier"),
            "hangs_on_gpu": partial(
                native_verdict, "hangs_before_reduce", 124, "; rank 1 .* never"
            ),
            "timeout": native_timeout,
        },
    ),
    "frameworks": Check(
        "accelerate and Trainer learn with --multi_gpu",
        {
            "accelerate": partial(framework, "accelerate", "accelerate"),
            "trainer": partial(framework, "transformers", "trainer"),
        },
    ),
    "notebook": Check(
        "notebook_launcher after CUDA was used",
        {"accel": own_notebook, "accelerate": accelerates_notebook},
    ),
    "preload": Check("--preload, with a restart", {"restart": preload}),
    "autosave": Check(
        "Trainer and a Checkpointer are saved and resumed",
        {
            "ddp": partial(autosave, ["--multi_gpu"]),
            "fsdp1": partial(autosave, ["--use_fsdp", "--fsdp_version", 1]),
            "fsdp2": partial(autosave, ["--use_fsdp", "--fsdp_version", 2]),
            "checkpointer": checkpointer,
        },
    ),
    "findings": Check(
        "Wrong training is found, without harm to a graph's capture",
        {
            "not_finite": partial(finding, "nan_on_rank_1", 2, "the loss of rank 1 in step 5"),
            "wrong_device": partial(finding, "all_on_gpu_0", 2, "ranks 0-1 compute on one GPU"),
            "memory_growth": partial(finding, "leaks", 1, "a GPU will run out of memory"),
            "capture": partial(finding, "steps_inside_a_capture", 1, ""),
        },
    ),
    "hangs": Check("The rank and cause of a hang", kinds("hung", "stopped")),
    "failures": Check("The rank and cause of a failure", kinds("failed")),
    "healthy": Check("Healthy jobs run on while they are watched", kinds("succeeded")),
    "status": Check(
        "Stragglers and counts in accel status",
        {
            "waits_for_data": partial(pace.straggler, "wait_for_data", 0.1, 0.025),
            "slow_python": partial(pace.straggler, "compute_in_python", 0.1, 0.025),
            "slow_native_code": partial(pace.straggler, "compute_in_native_code", 0.1, 0.025),
            "very_late": partial(pace.straggler, "wait_for_data", 0.09, 0.04),
            "even": pace.even,
            "rising_counts": pace.rising_counts,
        },
        alone=True,
    ),
    "timing": Check(
        "Where the time goes, by the GPU's clock",
        {
            mode: partial(pace.time_shares, mode, *expected)
            for mode, expected in {
                "hidden_data": ("data", 0, "of the time computing"),
                "exposed_data": ("data", 1 / 3, "waits for data"),
                "hidden_logging": ("compute", 1, "of the time computing"),
                "exposed_logging": ("compute", 1, "in log"),
                "slow_under_ddp": ("communication", 1 / 3, "Rank 1 computes longer"),
                "slow_under_fsdp": ("communication", 1 / 3, "Rank 1 computes longer"),
                "slow_by_hand": ("communication", 1 / 3, "Rank 1 computes longer"),
            }.items()
        },
        alone=True,
    ),
    "profile": Check(
        "accel profile records kernels, and leaves graphs alone",
        {mode: partial(profiled.check, mode) for mode in ("eager", "graphs")},
    ),
    "occupied": Check("A GPU that another process fills is named", {"gpu": occupied}, alone=True),
    "step": Check("Training step, against Python's DDP", {"time": step}, alone=True),
}
#: Every case, by its full name, such as "hangs/extra_barrier".
CASES = {
    f"{group}/{name}": case for group, check in CHECKS.items() for name, case in check.cases.items()
}
