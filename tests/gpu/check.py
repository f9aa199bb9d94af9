"""The checks of scripts/check-gpu. They need Python's own library, and torch in its children."""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
JOB = HERE / "job.py"
PATIENCE = 150
# NCCL refuses two ranks on one GPU, unless it takes them for two machines.
OWN_HOST_ID = ["sh", "-c", 'NCCL_HOSTID=host-$RANK exec "$@"', "sh"]
SHARING = {"SHARE_GPU": "1", "NCCL_SOCKET_IFNAME": "=lo", "NCCL_IB_DISABLE": "1"}

Words = list[object]


class Failed(Exception):
    """Its first line goes into the table."""


class NotChecked(Exception):
    pass


def expect(holds: object, problem: str, output: str) -> None:
    if not holds:
        raise Failed(f"{problem}\n{output}")


@dataclass
class Machine:
    build: Path
    gpus: int  # 0 runs the checks on the CPU.
    no_pair: str = ""  # Why there cannot be two ranks.

    @property
    def backend(self) -> str:
        return "nccl" if self.gpus else "gloo"

    @property
    def everything(self) -> Words:
        """The flags for a rank on each GPU."""
        return ["--nproc_per_node", self.gpus] if self.gpus else self.pair

    @property
    def pair(self) -> Words:
        if self.no_pair:
            raise NotChecked(self.no_pair)
        more = {0: ["--cpu"], 1: ["--oversubscribe", "--virtual_local_rank"]}
        return ["--nproc_per_node", 2, *more.get(self.gpus, [])]

    @property
    def most(self) -> Words:
        """Two ranks if that can be, or else one."""
        return self.everything if self.no_pair else self.pair

    def program(self, name: str) -> Words:
        return [*OWN_HOST_ID * (self.gpus == 1), self.build / "tests" / "bin" / name]

    def run(self, *command: object, code: int = 0) -> str:
        """Its output and errors, once it has ended with `code`."""
        words = list(map(str, command))
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
            env = {
                **os.environ,
                **dict.fromkeys(["XDG_CONFIG_HOME", "HF_HOME"], folder),
                **(SHARING if self.gpus == 1 else {}),
                **({"ACCEL_TEST_GPU": "1"} if self.gpus else {}),
                "ACCEL_LAUNCHER": str(self.build / "bin" / "accel"),
                "PYTHON_EXEC": sys.executable,
            }
            try:
                status: object = subprocess.call(
                    words,
                    cwd=folder,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    timeout=PATIENCE,
                )
            except subprocess.TimeoutExpired:
                status = f"none within {PATIENCE} s"
            output.seek(0)
            text = output.read()
        expect(status == code, f"exit code {status}, not {code}", f"{shlex.join(words)}\n{text}")
        return text

    def accel(self, *words: object, code: int = 0) -> str:
        return self.run(self.build / "bin" / "accel", *words, code=code)

    def require_gpu(self) -> None:
        if not self.gpus:
            raise NotChecked


def nvml(machine: Machine) -> str:
    """NVML against nvidia-smi"""
    machine.require_gpu()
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
    """The runtime's tests"""
    layouts = [["--nproc_per_node", 1, *["--cpu"] * (not machine.gpus)], machine.most]
    for flags in layouts:
        ranks = ["--env", f"EXPECTED_WORLD_SIZE={flags[1]}"]
        suite = [*machine.program("runtime_test"), "--order", "decl"]
        output = machine.accel("launch", *flags, *ranks, *suite)
        expect(not machine.gpus or "backend: nccl" in output, "it did not use NCCL", output)
    return "on 1 rank" + ("" if machine.no_pair else " and on 2")


def test_both_workers(machine: Machine, *flags: object) -> str:
    rates = []
    for worker in ("native", "python"):
        output = machine.accel("test", "--worker", worker, *machine.everything, *flags)
        connected = re.search(rf"^connection +ok +{machine.backend}", output, re.M)
        expect(connected, f"it did not use {machine.backend}", output)
        rates += [f"{worker} {rate}" for rate in re.findall(r"\S+ GB/s", output)]
    return ", ".join(rates) or "both workers"


def test(machine: Machine) -> str:
    """accel test"""
    return test_both_workers(machine)


def precision(machine: Machine) -> str:
    """bf16 and fp16"""
    for name in ("bf16", "fp16"):
        test_both_workers(machine, "--mixed_precision", name)
    return "both workers"


def notebook(machine: Machine) -> str:
    """notebook_launcher after CUDA was used"""
    output = machine.run(sys.executable, JOB, "notebook", *machine.most)
    expect("True" in output.splitlines(), "the ranks' results are wrong", output)
    return ""


def launch(machine: Machine) -> str:
    """accel::launch after CUDA was used"""
    output = machine.run(machine.build / "tests/bin/runtime_worker", "launch", "identify")
    expect(output.count(" of 2, local ") == 2, "two ranks did not answer", output)
    return "over Gloo, since they share the GPU" if machine.gpus == 1 else ""


def preload(machine: Machine) -> str:
    """--preload"""
    flags = machine.most
    output = machine.accel("launch", "--preload", *flags, JOB, "count")
    expect(output.count(f"{flags[1]} forked") == flags[1], "the ranks were not forked", output)
    return ""


def hangs(machine: Machine) -> str:
    """Verdicts on hangs"""
    flags = ["launch", *machine.pair, "--hang_timeout", 15, "--shutdown_timeout", 5]
    report = machine.accel(*flags, JOB, "absent", code=124)
    named = re.search(r"job hung.*; rank 1 .* never entered all_reduce", report)
    expect(named and "load_batch" in report, "a Python rank that stays away is not named", report)
    report = machine.accel(*flags, *machine.program("runtime_worker"), "hangs", code=124)
    expect(
        re.search("job hung.*; rank 1 ", report), "a C++ rank that stays away is not named", report
    )
    if machine.gpus:  # Gloo may finish such a pair, or abort.
        report = machine.accel(*flags, JOB, "different", code=124)
        both = "broadcast" in report and "all_reduce" in report
        expect(both, "ranks in different collectives are not told apart", report)
    return ""


def failure(machine: Machine) -> str:
    """A C++ rank that returns 1 leaves at once"""
    worker = [*machine.program("runtime_worker"), "returns_1"]
    report = machine.accel("launch", *machine.pair, *worker, code=1)
    expect(
        re.search("job failed.*: rank 1 .* exited with code 1", report), "it is not named", report
    )
    return ""


def occupied(machine: Machine) -> str:
    """A GPU that another process fills is named"""
    machine.require_gpu()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, JOB, "occupy"], **pipes) as other:  # type: ignore[call-overload]
        other.stdout.readline()
        report = machine.accel("launch", "--nproc_per_node", 1, "false", code=1)
    expect("taken by" in report, "the report does not say so", report)
    return ""


def step(machine: Machine) -> str:
    """Training step, against Python's DDP"""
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


Check = Callable[[Machine], str]
TOGETHER: list[Check] = [runtime, hangs, precision, nvml, test, notebook, launch, preload, failure]
ALONE: list[Check] = [occupied, step]
BY_NAME = {check.__name__: check for check in TOGETHER + ALONE}


def take(check: Check, machine: Machine) -> tuple[str, str]:
    """The result, and its detail."""
    try:
        result = "ok", check(machine)
    except NotChecked as why:
        result = "not checked", str(why)
    except Exception as error:
        text = str(error) if isinstance(error, Failed) else repr(error)
        print(f"--- {check.__name__}\n{text[:1000]}\n...\n{text[1000:][-4000:]}", file=sys.stderr)
        result = "FAILED", text.splitlines()[0]
    print(f"==> {check.__name__}: {result[0]}", file=sys.stderr)
    return result


def find_machine(build: Path) -> tuple[Machine, str]:
    """With a line on its torch."""
    question = "import torch; print(torch.cuda.device_count(), torch.__version__)"
    gpus, version = subprocess.check_output([sys.executable, "-c", question], text=True).split()[
        -2:
    ]
    machine = Machine(build, int(gpus))
    if machine.gpus == 1:
        try:
            machine.accel("launch", *machine.pair, JOB, "count")
        except Failed as error:
            print(f"--- two ranks on one GPU\n{str(error)[-4000:]}", file=sys.stderr)
            machine.no_pair = "NCCL would not run two ranks on the one GPU"
    return machine, f"torch {version}, {gpus} GPU{'s' * (gpus != '1')}, {os.cpu_count()} cores"


def main() -> int:
    parser = argparse.ArgumentParser("scripts/check-gpu")
    parser.add_argument("checks", nargs="*")
    parser.add_argument("--names", action="store_true", help="only see that the checks exist")
    parser.add_argument("--build", type=Path)
    parser.add_argument("--build_seconds", type=int)
    options = parser.parse_args()
    if unknown := set(options.checks) - set(BY_NAME):
        parser.error(f"there is no check '{unknown.pop()}'; choose from {', '.join(BY_NAME)}")
    if options.names:
        return 0

    began = time.monotonic()
    machine, description = find_machine(options.build)
    chosen = [BY_NAME[name] for name in options.checks or BY_NAME]
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 4)) as pool:
        pending = {each: pool.submit(take, each, machine) for each in chosen if each in TOGETHER}
    results = {
        each: pending[each].result() if each in pending else take(each, machine) for each in chosen
    }

    print("\n| Check | CPU | GPU | Detail |\n| --- | --- | --- | --- |")
    for check, (result, detail) in results.items():
        on_cpu = "" if machine.gpus or result == "not checked" else result
        on_gpu = result if machine.gpus else "not checked"
        print(f"| {check.__doc__} | {on_cpu} | {on_gpu} | {detail} |")
    if machine.gpus == 1:
        print("\nNot checked with one GPU: NVLink, peer-to-peer, and the choice among GPUs.")
    seconds = time.monotonic() - began
    print(f"\n{description}. Built in {options.build_seconds} s, checked in {seconds:.0f} s.")
    return int(any(result == "FAILED" for result, _ in results.values()))


if __name__ == "__main__":
    sys.exit(main())
