"""Finds the accel binary, and runs it with its output copied to sys.stdout and sys.stderr."""

from __future__ import annotations

import codecs
import os
import re
import selectors
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence

# Maps this package's folder to the binary's folder, for an installed prefix and for a checkout.
_LAYOUTS = {"/share/accel/python/accel_launch": "/bin", "/lib/python/accel_launch": "/build/bin"}

# A script that asks Linux for SIGTERM when its parent dies, and then executes its arguments. A
# Jupyter kernel that is restarted gets no chance to stop its job itself. Popen's preexec_fn could
# do the same, but would have to fork a kernel that is full of threads.
_EXEC_WITH_PARENT_DEATH_SIGNAL = """
import ctypes, os, signal, sys
PR_SET_PDEATHSIG = 1
ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
signal.signal(signal.SIGTERM, signal.SIG_DFL)
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.argv[2], sys.argv[2:])
"""


def find_accel() -> str:
    """Returns the path of the accel binary.

    The search order is $ACCEL_LAUNCHER, the binary that came with this package, the interpreter's
    folder, PATH, and the folder that `pip install --user` puts scripts in.
    """
    if named := os.environ.get("ACCEL_LAUNCHER"):
        if found := shutil.which(named):
            return found
        raise FileNotFoundError(f"ACCEL_LAUNCHER is {named!r}, which is not a program; unset it")
    package = os.path.dirname(os.path.realpath(__file__))
    folders = [
        package.removesuffix(package_folder) + bin_folder
        for package_folder, bin_folder in _LAYOUTS.items()
        if package.endswith(package_folder)
    ]
    folders += [os.path.dirname(sys.executable), *os.get_exec_path()]
    folders.append(sysconfig.get_path("scripts", "posix_user"))
    if found := shutil.which("accel", path=os.pathsep.join(folders)):
        return found
    raise FileNotFoundError(
        f"found no accel binary beside {sys.executable} or on PATH; install the accel-launch "
        "wheel, run scripts/build in the checkout, or name the binary in ACCEL_LAUNCHER"
    )


class Launcher:
    """A running accel process.

    Leaving the `with` block early stops the job, and waits until the job has ended.
    """

    def __init__(
        self, arguments: Sequence[str], hidden: re.Pattern[str], variables: Mapping[str, str]
    ) -> None:
        """Starts accel with `arguments`, and with `variables` added to its environment.

        Text on accel's stderr that matches `hidden` is replaced by the pattern's first group.
        """
        self.hidden = hidden
        # Start accel in a new session, so that it does not get the SIGINT that interrupts the
        # notebook's kernel. Only `__exit__` then stops the job.
        self.process = subprocess.Popen(
            [
                sys.executable,
                "-IS",
                "-c",
                _EXEC_WITH_PARENT_DEATH_SIGNAL,
                str(os.getpid()),
                find_accel(),
                *arguments,
            ],
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self.stderr_tail = ""
        self.pipes = selectors.DefaultSelector()
        for name in ("stdout", "stderr"):
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            self.pipes.register(getattr(self.process, name), selectors.EVENT_READ, (name, decoder))

    def __enter__(self) -> Launcher:
        return self

    def __exit__(self, *_: object) -> None:
        with self.process, self.pipes:
            try:
                self.process.terminate()
                self.wait()
            except BaseException:
                # The user interrupted again. When accel's parent process is killed, its supervisor
                # kills every rank and then closes the pipes, which communicate() waits for.
                self.process.kill()
                self.process.communicate()
                raise

    def wait(self) -> int:
        """Copies the job's output until it ends, and returns accel's exit code."""
        while self.pipes.get_map():
            for pipe, _ in self.pipes.select():
                name, decoder = pipe.data
                data = os.read(pipe.fd, 1 << 16)
                if not data:
                    self.pipes.unregister(pipe.fd)
                text = decoder.decode(data, final=not data)
                if name == "stderr":
                    text = self.hidden.sub(r"\1", text)
                    self.stderr_tail = (self.stderr_tail + text)[-4000:]
                print(text, end="", file=getattr(sys, name), flush=True)
        return self.process.wait()
