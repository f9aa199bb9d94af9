"""Runs a script's training function through torch_xla's spawn, as the one process of an XLA job.

spawn turns a child's crash into a bare BrokenProcessPool, and holds back a child's exception until
its peers end. Here every failure is a child's exit, which is passed on to accel at once.
accel runs this file as a plain script, so it imports nothing of its package.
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

# The variables by which these devices let a job take fewer than all. A TPU has none.
DEVICE_LIMITS = {"CUDA": "GPU_NUM_DEVICES", "NEURON": "NEURONCORE_NUM_DEVICES"}

# Held for good by the first thread that ends this process.
ending = threading.Lock()


class Refusal(Exception):
    """The job cannot run as it was asked for."""


def end(code: int, message: str = "", stack: str = "", **child: int) -> NoReturn:
    """Leaves accel an error record, and exits without waiting for ranks that are stuck."""
    ending.acquire()
    record = {"message": {"message": message, "extraInfo": {"py_callstack": stack}}, "child": child}
    try:
        Path(os.environ["TORCHELASTIC_ERROR_FILE"]).write_text(json.dumps(record))
    except (KeyError, OSError):
        print(message, file=sys.stderr)
    exit_now(code)


def exit_now(code: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)


@dataclass
class Job:
    program: str
    is_module: bool
    function: str
    processes: int | None

    def load(self) -> Callable[[], object]:
        """Imports the program under a name other than __main__, as accelerate does."""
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
            raise Refusal(
                f"{self.program} has no function '{self.function}' for each XLA process to run; "
                "define it, or name another with --main_training_function"
            )
        return function


def call(function: Callable[[], object]) -> None:
    runtime = importlib.import_module("torch_xla.runtime")
    # Off a TPU, accelerate finds no local main process without this, and so prints nothing.
    if runtime.device_type() != "TPU" and runtime.addressable_device_count() == 1:
        os.environ["LOCAL_RANK"] = str(runtime.local_ordinal())
    function()


class Child(multiprocessing.context.SpawnProcess):
    """A process of spawn's pool. It has a thread for each of its devices, and each is a rank."""

    job: Job
    started: list[Child]

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.job = Child.job
        self.index = len(Child.started)
        self.inbox, self.outbox = multiprocessing.Pipe()

    # In the parent.

    def start(self) -> None:
        super().start()
        Child.started.append(self)
        threading.Thread(target=self.watch, daemon=True).start()

    def terminate(self) -> None:
        """Left to accel, so that the first child to die is always the one at fault."""

    def watch(self) -> None:
        assert self.pid
        # Unlike join, this does not wait for the data loader workers that hold the child's pipes.
        with contextlib.suppress(ChildProcessError):
            os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        while (code := self.exitcode) is None:  # The pool's thread is reaping it.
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
        end(128 - code if code < 0 else code, message, stack, rank=rank, pid=self.pid, **status)

    # In the child.

    def run(self) -> None:
        self.sending = threading.Lock()
        try:
            # Here, not in a rank's thread, the script may set signal handlers.
            self.function = self.job.load()
        except BaseException as error:
            self.fail(None, error)
        super().run()

    def tell(self, *note: object) -> None:
        with self.sending:
            self.outbox.send(note)

    def run_rank(self, rank: int) -> None:
        self.tell("began", rank)
        try:
            devices = importlib.import_module("torch_xla.runtime").local_device_count()
            if self.job.processes not in (None, devices):
                raise Refusal(
                    f"{self.job.processes} processes were asked for, but torch_xla runs either 1 "
                    f"or one on each of this machine's {devices} devices; change --num_processes"
                )
            call(self.function)
        except BaseException as error:
            if not (isinstance(error, SystemExit) and error.code in (None, 0)):
                self.fail(rank, error)
        self.tell("returned", rank)

    def fail(self, rank: int | None, error: BaseException) -> NoReturn:
        ending.acquire()
        code, message, stack = 1, str(error), ""
        if isinstance(error, Refusal):
            code = EXIT_USAGE
        elif isinstance(error, SystemExit) and isinstance(error.code, int):
            code, message = error.code, ""
        elif not isinstance(error, SystemExit):
            message, stack = repr(error), "".join(traceback.format_exception(error))
            sys.stderr.write(stack)
        # The parent reads only after the exit, so the note must fit the socket's buffer.
        self.tell("failed", rank, message[:2000], stack if len(stack) < 16000 else "")
        exit_now(code)


def enter(rank: int) -> None:
    """What spawn calls in each rank's thread."""
    child: Any = multiprocessing.current_process()
    child.run_rank(rank)


def check_installation() -> None:
    if not importlib.util.find_spec("torch_xla"):
        raise Refusal(
            f"an XLA job needs torch_xla, which {sys.executable} lacks; install it, or choose "
            "another Python with --python"
        )
    if os.environ.get("PJRT_DEVICE", "").upper() in ("CUDA", "GPU"):
        version = importlib.metadata.version("torch_xla")
        if [int(part) for part in re.findall(r"\d+", version)[:2]] >= [2, 9]:
            raise Refusal(
                f"PJRT_DEVICE asks for GPUs, which torch_xla {version} no longer supports; "
                "launch without --tpu to train on GPUs natively, or install torch_xla<2.9"
            )


def pass_on(number: int, _frame: object) -> None:
    for child in Child.started:
        with contextlib.suppress(ProcessLookupError):
            if child.pid:
                os.kill(child.pid, number)


def launch(job: Job) -> None:
    check_installation()
    function = job.load()
    spawn = importlib.import_module("torch_xla.distributed.xla_multiprocessing").spawn
    if job.processes == 1:
        spawn(lambda _: call(function), nprocs=1)  # In this process, which accel watches itself.
        return

    device = importlib.import_module("torch_xla.runtime").device_type()
    if job.processes and device == "CPU":
        raise Refusal(
            "torch_xla found no accelerator, and its collectives do not work across CPU processes; "
            "set PJRT_DEVICE, or use --num_processes 1, or --cpu for ranks over Gloo"
        )
    if job.processes and device in DEVICE_LIMITS:
        os.environ[DEVICE_LIMITS[device]] = str(job.processes)

    Child.job, Child.started = job, []
    multiprocessing.get_context("spawn").Process = Child  # type: ignore[misc]
    # Ctrl-C must not wait for the pool. Once this process is gone, accel stops its children.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGUSR1, pass_on)
    signal.signal(signal.SIGUSR2, pass_on)
    try:
        spawn(enter)
    except importlib.import_module("concurrent.futures").BrokenExecutor:
        threading.Event().wait(10)  # The dead child's watcher knows more, and ends this process.
        raise


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Starts XLA ranks; run it with accel launch --tpu."
    )
    parser.add_argument("--function", required=True)
    parser.add_argument("--processes", type=int)
    parser.add_argument("--module", action="store_true")
    # argparse would drop a second "--", which is the script's.
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:split])
    sys.argv = sys.argv[split + 1 :] or parser.error("no script follows --")

    home = os.getcwd() if options.module else os.path.dirname(os.path.realpath(sys.argv[0]))
    own = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [home, *sys.path[os.path.realpath(sys.path[0]) == own :]]
    # accelerate's library expects FORK_LAUNCHED under spawn, whatever the start method.
    os.environ.update(ACCEL_XLA="1", FORK_LAUNCHED="1")
    try:
        launch(Job(sys.argv[0], options.module, options.function, options.processes))
    except Refusal as refusal:
        end(EXIT_USAGE, str(refusal))


if __name__ == "__main__":
    main()
