"""Runs a script's training function through torch_xla's spawn, as the one worker of an XLA job.

On its own, spawn turns a child's crash into a bare BrokenProcessPool, and holds back a child's
exception until the other children end. Here every failure makes the child exit, and the parent
reports that exit to accel at once.

accel runs this file as a plain script, so it must import nothing from accel_launch.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import importlib.machinery
import importlib.metadata
import importlib.util
import json
import multiprocessing
import multiprocessing.context
import os
import re
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

EXIT_USAGE = 2

# For each kind of device, the variable that limits how many devices a job takes. TPUs have none.
DEVICE_LIMITS = {"CUDA": "GPU_NUM_DEVICES", "NEURON": "NEURONCORE_NUM_DEVICES"}

# The first thread that decides to end this process takes this lock and never releases it, so that
# only one failure is reported.
exit_lock = threading.Lock()


class UsageError(Exception):
    """The job cannot run with the given settings."""


def exit_with_error(code: int, message: str = "", stack: str = "", **child: int) -> NoReturn:
    """Writes torchelastic's error file for accel, and exits without waiting for stuck ranks."""
    exit_lock.acquire()
    record = {"message": {"message": message, "extraInfo": {"py_callstack": stack}}, "child": child}
    try:
        Path(os.environ["TORCHELASTIC_ERROR_FILE"]).write_text(json.dumps(record))
    except (KeyError, OSError):
        print(message, file=sys.stderr)
    exit_now(code)


def exit_now(code: int) -> NoReturn:
    """Flushes the output and exits, without joining threads or running atexit handlers."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)


@dataclass
class Job:
    """The training function to run. `processes` is None for one rank on each device."""

    program: str
    is_module: bool
    function: str
    processes: int | None

    def load(self) -> Callable[[], object]:
        """Imports the program and returns its training function.

        As under accelerate, the program is imported under a name other than __main__.
        """
        if self.is_module:
            module = importlib.import_module(self.program)
        else:
            name = Path(self.program).stem
            name = "__accel_script__" if name in sys.modules else name
            loader = importlib.machinery.SourceFileLoader(name, os.path.abspath(self.program))
            spec = importlib.util.spec_from_file_location(name, loader.path, loader=loader)
            assert spec
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            loader.exec_module(module)
        function: Callable[[], object] | None = getattr(module, self.function, None)
        if not callable(function):
            raise UsageError(
                f"{self.program} has no function '{self.function}' for each XLA process to run; "
                "define it, or name another with --main_training_function"
            )
        return function


def call_training_function(function: Callable[[], object]) -> None:
    runtime = importlib.import_module("torch_xla.runtime")
    # Set LOCAL_RANK, which accelerate needs on other devices than TPUs to find the local main
    # process. Without the variable, accelerator.print prints nothing.
    if runtime.device_type() != "TPU" and runtime.addressable_device_count() == 1:
        os.environ["LOCAL_RANK"] = str(runtime.local_ordinal())
    function()


class Child(multiprocessing.context.SpawnProcess):
    """A process in spawn's pool. It runs one thread for each of its devices, and each is a rank."""

    job: Job
    started: list[Child]

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.job = Child.job
        self.index = len(Child.started)
        self.inbox, self.outbox = multiprocessing.Pipe()

    # These methods run in the parent process.

    def start(self) -> None:
        super().start()
        Child.started.append(self)
        threading.Thread(target=self.watch, daemon=True).start()

    def terminate(self) -> None:
        """Does nothing, so that the first child to die is always the one at fault.

        The pool would terminate the other children when one dies. accel stops them instead.
        """

    def watch(self) -> None:
        """Waits until the child exits. If it failed, reports its rank and ends this process."""
        assert self.pid
        # Use waitid, since join would also wait for DataLoader workers that hold the child's pipes.
        with contextlib.suppress(ChildProcessError):
            os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        while (code := self.exitcode) is None:  # The pool's own thread is reaping the child.
            os.sched_yield()
        running: list[int] = []
        latest, rank, message, stack = self.index, None, "", ""
        while self.inbox.poll():
            match self.inbox.recv():
                case ("began", began):
                    running.append(began)
                case ("returned", latest):
                    running.remove(latest)
                case ("failed", rank, message, stack):
                    break
        if code == 0 and not running:
            return
        if code == 0:
            code, message = 1, f"the process exited before {self.job.function}() returned"
        rank = min(running, default=latest) if rank is None else rank
        status = {"signal": -code} if code < 0 else {"exit_code": code}
        exit_with_error(
            128 - code if code < 0 else code, message, stack, rank=rank, pid=self.pid, **status
        )

    # These methods run in the child process.

    def run(self) -> None:
        self.send_lock = threading.Lock()
        try:
            # Import the script in the main thread, the only one that may set signal handlers.
            self.function = self.job.load()
        except BaseException as error:
            self.fail(None, error)
        super().run()

    def send(self, *message: object) -> None:
        """Sends a message that the parent's `watch` reads after this child has exited."""
        with self.send_lock:
            self.outbox.send(message)

    def run_rank(self, rank: int) -> None:
        self.send("began", rank)
        try:
            devices = importlib.import_module("torch_xla.runtime").local_device_count()
            if self.job.processes not in (None, devices):
                raise UsageError(
                    f"{self.job.processes} processes were asked for, but torch_xla runs either 1 "
                    f"or one on each of this machine's {devices} devices; change --num_processes"
                )
            call_training_function(self.function)
        except BaseException as error:
            if not (isinstance(error, SystemExit) and error.code in (None, 0)):
                self.fail(rank, error)
        self.send("returned", rank)

    def fail(self, rank: int | None, error: BaseException) -> NoReturn:
        """Tells the parent why this child failed, and exits. `rank` is None during the import."""
        exit_lock.acquire()
        code, message, stack = 1, str(error), ""
        if isinstance(error, UsageError):
            code = EXIT_USAGE
        elif isinstance(error, SystemExit) and isinstance(error.code, int):
            code, message = error.code, ""
        elif not isinstance(error, SystemExit):
            message, stack = repr(error), "".join(traceback.format_exception(error))
            sys.stderr.write(stack)
        # Cut the texts to fit in the socket's buffer: the parent reads only after this child has
        # exited, so a longer message would block here.
        self.send("failed", rank, message[:2000], stack if len(stack) < 16000 else "")
        exit_now(code)


def run_rank_in_child(rank: int) -> None:
    """The function that spawn calls in each rank's thread."""
    child: Any = multiprocessing.current_process()
    child.run_rank(rank)


def check_installation() -> None:
    """Raises UsageError if torch_xla is missing, or no longer supports the requested device."""
    if not importlib.util.find_spec("torch_xla"):
        raise UsageError(
            f"an XLA job needs torch_xla, which {sys.executable} lacks; install it, or choose "
            "another Python with --python"
        )
    if os.environ.get("PJRT_DEVICE", "").upper() in ("CUDA", "GPU"):
        version = importlib.metadata.version("torch_xla")
        if [int(part) for part in re.findall(r"\d+", version)[:2]] >= [2, 9]:
            raise UsageError(
                f"PJRT_DEVICE asks for GPUs, which torch_xla {version} no longer supports; "
                "launch without --tpu to train on GPUs natively, or install torch_xla<2.9"
            )


def forward_signal(number: int, _frame: object) -> None:
    for child in Child.started:
        with contextlib.suppress(ProcessLookupError):
            if child.pid:
                os.kill(child.pid, number)


def launch(job: Job) -> None:
    check_installation()
    function = job.load()
    spawn = importlib.import_module("torch_xla.distributed.xla_multiprocessing").spawn
    if job.processes == 1:
        # A single rank runs in this process, which accel watches directly.
        spawn(lambda _: call_training_function(function), nprocs=1)
        return

    device = importlib.import_module("torch_xla.runtime").device_type()
    if job.processes and device == "CPU":
        raise UsageError(
            "torch_xla found no accelerator, and its collectives do not work across CPU processes; "
            "set PJRT_DEVICE, or use --num_processes 1, or --cpu for ranks over Gloo"
        )
    if job.processes and device in DEVICE_LIMITS:
        os.environ[DEVICE_LIMITS[device]] = str(job.processes)

    Child.job, Child.started = job, []
    multiprocessing.get_context("spawn").Process = Child  # type: ignore[misc]
    # Ctrl-C must end this process without waiting for the pool. accel then stops the children.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGUSR1, forward_signal)
    signal.signal(signal.SIGUSR2, forward_signal)
    try:
        spawn(run_rank_in_child)
    except importlib.import_module("concurrent.futures").BrokenExecutor:
        # Give the dead child's `watch` thread time to report the cause and end this process.
        threading.Event().wait(10)
        raise


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Starts XLA ranks; run it with accel launch --tpu."
    )
    parser.add_argument("--function", required=True)
    parser.add_argument("--processes", type=int)
    parser.add_argument("--module", action="store_true")
    # Split at the first "--" by hand. argparse would also drop a second one, which is the script's.
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:split])
    sys.argv = sys.argv[split + 1 :] or parser.error("no script follows --")

    program_folder = (
        os.getcwd() if options.module else os.path.dirname(os.path.realpath(sys.argv[0]))
    )
    script_folder = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [program_folder, *sys.path[os.path.realpath(sys.path[0]) == script_folder :]]
    # accelerate expects FORK_LAUNCHED in ranks that spawn has started, whatever the start method.
    os.environ.update(ACCEL_XLA="1", FORK_LAUNCHED="1")
    try:
        launch(Job(sys.argv[0], options.module, options.function, options.processes))
    except UsageError as error:
        exit_with_error(EXIT_USAGE, str(error))


if __name__ == "__main__":
    main()
