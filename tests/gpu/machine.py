"""The machine that the checks run on, and how to start a job there.

The checks cannot tell real GPUs from the stand-in, which is chosen by the environment alone.
"""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bench.harness import Job

PATIENCE = 150
#: Makes the stand-in compute real numbers. A real GPU ignores it.
NUMBERS = {"STANDIN_COMPUTE": "1"}
# NCCL refuses two ranks on one GPU, unless it takes them for two machines. So with SHARE_GPU set,
# each rank gives itself its own NCCL_HOSTID, and NCCL connects them through the loopback interface.
SHARING = {"SHARE_GPU": "1", "NCCL_SOCKET_IFNAME": "=lo", "NCCL_IB_DISABLE": "1"}
SHARING_FLAGS = ["--oversubscribe", "--virtual_local_rank"]
OWN_HOST_ID = ["sh", "-c", 'NCCL_HOSTID=host-$RANK exec "$@"', "sh"]

Words = list[object]


class Failed(Exception):
    """A check has failed. The first line of the message goes into the table."""


class NotChecked(Exception):
    """This machine lacks what a check needs. The message says what that is."""


def expect(holds: object, problem: str, output: str) -> None:
    if not holds:
        raise Failed(f"{problem}\n{output}")


def standin_environment(build: Path, gpus: int) -> dict[str, str]:
    """The variables that give a process the stand-in's GPUs."""
    folder = build / "tests" / "standin"
    return {
        "LD_PRELOAD": str(folder / "libcuda.so.1"),
        "LD_LIBRARY_PATH": str(folder),
        "ACCEL_NVML_LIBRARY": str(folder / "libnvidia-ml.so.1"),
        "FAKE_NVML_GPUS": str(gpus),
    }


@dataclass
class Machine:
    build: Path
    python: Path
    gpus: int  # 0 runs the checks on the CPU.
    is_standin: bool = False
    packages: set[str] = field(default_factory=set)  # Which of the optional ones `python` has.
    cannot_share: bool = False  # True if NCCL would not run two ranks on one GPU.

    @property
    def backend(self) -> str:
        return "nccl" if self.gpus else "gloo"

    @property
    def hang_timeout(self) -> int:
        """A real GPU needs seconds to start NCCL and to load its kernels."""
        return 3 if self.is_standin else 10

    @property
    def everything(self) -> Words:
        """The flags for a rank on each GPU."""
        return ["--nproc_per_node", self.gpus] if self.gpus else self.pair

    @property
    def pair(self) -> Words:
        """The flags for two ranks."""
        more = self.sharing_flags() if self.gpus == 1 else ["--cpu"] * (not self.gpus)
        return ["--nproc_per_node", 2, *more]

    @property
    def most(self) -> Words:
        """The flags for two ranks if that is possible, or else for one."""
        return self.everything if self.cannot_share else self.pair

    def sharing_flags(self) -> list[str]:
        if self.cannot_share:
            raise NotChecked("NCCL would not run two ranks on one GPU")
        return SHARING_FLAGS

    def require_gpus(self, count: int = 1) -> None:
        if self.gpus < count:
            raise NotChecked(f"needs {count} GPUs" if count > 1 else "needs a GPU")

    def require_real_gpu(self) -> None:
        if self.is_standin or not self.gpus:
            raise NotChecked("needs a real GPU")

    def require_package(self, name: str) -> None:
        if name not in self.packages:
            raise NotChecked(f"needs {name}")

    def program(self, name: str) -> Words:
        return [*OWN_HOST_ID * (self.gpus == 1), self.build / "tests" / "bin" / name]

    @contextlib.contextmanager
    def start(self, *command: object, env: Mapping[str, str] = {}) -> Iterator[Job]:
        """Runs the command in an empty folder, out of reach of the user's configs."""
        with tempfile.TemporaryDirectory() as folder:
            variables = {
                **dict.fromkeys(["XDG_CONFIG_HOME", "XDG_STATE_HOME", "HF_HOME"], folder),
                **(SHARING if self.gpus == 1 else {}),
                **({"ACCEL_TEST_GPU": "1"} if self.gpus else {}),
                "ACCEL_LAUNCHER": str(self.build / "bin" / "accel"),
                "PYTHON_EXEC": str(self.python),
                **env,
            }
            with Job(command, variables, cwd=folder) as job:
                yield job

    def run(self, *command: object, code: int | None = 0, env: Mapping[str, str] = {}) -> str:
        """The command's output and errors, once it has ended with `code`, or with any for None."""
        with self.start(*command, env=env) as job:
            try:
                status: object = job.process.wait(PATIENCE)
            except subprocess.TimeoutExpired:
                status = f"none within {PATIENCE} s"
            text = job.stdout() + job.stderr()
        problem = f"exit code {status}, not {code}"
        expect(
            status == code or (code is None and isinstance(status, int)),
            problem,
            f"{shlex.join(job.command)}\n{text}",
        )
        return text

    def accel(self, *words: object, code: int | None = 0, env: Mapping[str, str] = {}) -> str:
        return self.run(self.build / "bin" / "accel", *words, code=code, env=env)


_QUESTIONS = """
import importlib.util, json, torch
names = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
packages = list(filter(importlib.util.find_spec, ["accelerate", "transformers", "pytest"]))
print(json.dumps([torch.__version__, names, packages]))
"""


def find_machine(build: Path, python: Path) -> tuple[Machine, str]:
    """Also returns a line that describes the machine."""
    answer = subprocess.check_output([python, "-c", _QUESTIONS], text=True).splitlines()[-1]
    version, names, packages = json.loads(answer)
    is_standin = any("stand-in" in name for name in names)
    gpus = f"{len(names)} × {names[0]}" if names else "no GPU"
    machine = Machine(build, python, len(names), is_standin, set(packages))
    return machine, f"torch {version}, {gpus}, {os.cpu_count()} cores"
