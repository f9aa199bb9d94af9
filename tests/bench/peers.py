"""Open MPI, the one peer that the project's environment does not hold, and facts about the rest."""

import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

PACKAGES = ["openmpi-bin", "libopenmpi-dev"]


@dataclass
class OpenMpi:
    mpirun: str
    mpicxx: str

    def run(self, ranks: int, *words: object) -> list[object]:
        crowded = ["--oversubscribe"] if ranks > len(os.sched_getaffinity(0)) else []
        return [self.mpirun, "--allow-run-as-root", *crowded, "-n", ranks, *words]

    def compile(self, source: Path) -> Path:
        program = Path(source.stem).resolve()
        flags = ["-std=c++20", "-O2", "-DOMPI_SKIP_MPICXX"]
        subprocess.run([self.mpicxx, *flags, source, "-o", program], check=True)
        return program


def open_mpi_version() -> str | None:
    if not shutil.which("mpirun"):
        return None
    banner = subprocess.run(["mpirun", "--version"], capture_output=True, text=True).stdout
    found = re.search(r"\(Open MPI\) (\S+)", banner)
    return found[1] if found else None


def installed_open_mpi() -> OpenMpi | None:
    mpicxx = shutil.which("mpicxx")
    if not open_mpi_version() or not mpicxx:
        return None
    # Debian ships the compiler's wrapper apart from the headers that it needs.
    header = subprocess.run(
        [mpicxx, "-E", "-x", "c", "-"], input=b"#include <mpi.h>", capture_output=True
    )
    return OpenMpi("mpirun", mpicxx) if header.returncode == 0 else None


def find_open_mpi() -> OpenMpi | None:
    if not installed_open_mpi() and os.geteuid() == 0 and shutil.which("apt-get"):
        print(f"Installing {' and '.join(PACKAGES)}", file=sys.stderr)
        for words in (["update"], ["install", "--yes", "--no-install-recommends", *PACKAGES]):
            subprocess.run(["apt-get", "-qq", *words], stdout=sys.stderr)
    found = installed_open_mpi()
    if not found:
        print(f"Skipping Open MPI; to have it, install {' and '.join(PACKAGES)}", file=sys.stderr)
    return found


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
    versions = [f"{name} {metadata.version(name)}" for name in ("torch", "accelerate")]
    if mpi := open_mpi_version():
        versions.append(f"Open MPI {mpi}")
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()} "
        f"with {memory:.0f} GiB, Linux {platform.release().split('-')[0]}, {', '.join(versions)}"
        f"; the load average was {os.getloadavg()[0]:.1f} at the start"
    )
