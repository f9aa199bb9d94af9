"""accelerate's notebook_launcher, with ranks that accel starts as new interpreters."""

from __future__ import annotations

import json
import operator
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from . import library_settings, module_state, serialization, source_scan
from .binary import Launcher
from .inherited_state import InheritedState
from .rank import LaunchFolder

Result = TypeVar("Result")


class LaunchError(RuntimeError):
    """Raised when a job fails. `rank` is the rank that caused it, or None if no rank did."""

    def __init__(self, message: str, exit_code: int = 1, rank: int | None = None) -> None:
        super().__init__(message)
        self.exit_code = exit_code
        self.rank = rank


def notebook_launcher(
    function: Callable[..., Result],
    args: Iterable[Any] = (),
    num_processes: int | None = None,
    mixed_precision: str | None = None,
    use_port: int | str | None = None,
    master_addr: str | None = None,
    node_rank: int | None = None,
    num_nodes: int = 1,
    rdzv_backend: str | None = None,
    rdzv_endpoint: str | None = None,
    rdzv_conf: Mapping[str, Any] | None = None,
    rdzv_id: str | None = None,
    max_restarts: int | None = None,
    monitor_interval: float | None = None,
    log_line_prefix_template: str | None = None,
    **flags: Any,
) -> list[Result]:
    """Runs `function(*args)` on every rank, and returns this machine's results in rank order.

    The arguments are those of accelerate's function of the same name. `num_processes` counts the
    ranks on this machine: by default one for each GPU or TPU device, or one on the CPU. Any other
    keyword is a flag of `accel launch`, such as `cpu=True` or `hang_timeout=600`.

    Raises LaunchError, with the causing rank's traceback, if the job fails, and
    pickle.PicklingError, naming the object, if the function uses one that cannot be sent.
    """
    if not callable(function):
        raise TypeError(f"pass the function itself, not its result: {function!r} is not callable")
    if "ACCEL_NOTEBOOK_RANK" in os.environ:
        raise RuntimeError(
            "notebook_launcher was called inside one of its own ranks; if a module calls it when "
            "it is imported, move the call under `if __name__ == '__main__':`"
        )
    flags = {
        "num_processes": num_processes and operator.index(num_processes) * num_nodes,
        "mixed_precision": mixed_precision,
        "main_process_port": use_port,
        "main_process_ip": master_addr or ("127.0.0.1" if num_nodes > 1 else None),
        "machine_rank": node_rank,
        "num_machines": num_nodes,
        "rdzv_backend": rdzv_backend,
        "rdzv_endpoint": rdzv_endpoint,
        "rdzv_conf": ",".join(f"{key}={value}" for key, value in (rdzv_conf or {}).items()),
        "rdzv_id": rdzv_id,
        "max_restarts": max_restarts,
        "monitor_interval": monitor_interval,
        "log_line_prefix_template": log_line_prefix_template,
        "python": sys.executable,
        "tpu": True if _has_tpu() and not flags.get("cpu") else None,
        **flags,
    }
    with tempfile.TemporaryDirectory(prefix="accel-notebook-") as path:
        folder = LaunchFolder(path)
        folder.write_script()
        cells = source_scan.cells()
        state = library_settings.capture(cells), module_state.capture(cells)
        serialization.send_call(function, tuple(args), state, folder.call)
        InheritedState.capture().save(folder.inherited_state)
        # Like accelerate's notebook_launcher, ignore the user's default config file.
        if not flags.get("config_file"):
            folder.config.write_text("compute_environment: LOCAL_MACHINE\n")
            flags["config_file"] = folder.config
        # The values of `env` go through accel's environment, and only their names through flags. A
        # value may be a token, and every user of the machine can read a command line.
        given = flags.pop("env") if isinstance(flags.get("env"), Mapping) else {}
        variables = {name: str(value) for name, value in given.items()}
        logs = Path(flags.get("log_dir") or folder.logs)
        earlier_reports = set(logs.glob("*_*/report.json"))

        names = [f"--env={name}" for name in variables]
        arguments = [
            "launch",
            *names,
            *_command_line({**flags, "log_dir": logs}),
            str(folder.script),
        ]
        # Hide accel's mentions of the temporary folder, which is about to be removed. `accel
        # resume` would need that folder too.
        temporary = re.escape(path)
        hidden = re.compile(
            rf"^accel: [^,\n]*{temporary}.*\n|(?<=^accel: )(.*), [^,\n]*{temporary}[^,\n]*"
            r"|^  to continue from step .*\n",
            re.M,
        )
        with Launcher(arguments, hidden, variables) as accel:
            code = accel.wait()
        if code == 0:
            return [serialization.receive_result(file) for file in folder.results()]
        for report in set(logs.glob("*_*/report.json")) - earlier_reports:
            raise _failure(json.loads(report.read_text(errors="replace")), code, folder)
        raise LaunchError(accel.stderr_tail.strip() or f"accel exited with code {code}", code)


def _has_tpu() -> bool:
    """True if the environment says that this is a TPU machine, and USE_TORCH_XLA allows XLA."""
    allowed = os.environ.get("USE_TORCH_XLA", "").lower() in ("", "1", "true", "yes", "on")
    return allowed and ("TPU_NAME" in os.environ or os.environ.get("PJRT_DEVICE") == "TPU")


def _command_line(flags: Mapping[str, Any]) -> Iterator[str]:
    """Yields the flags of `accel launch` for keyword arguments, leaving out empty values."""
    for name, value in flags.items():
        if isinstance(value, Mapping):
            yield from (f"--{name}={key}={item}" for key, item in value.items())
        elif isinstance(value, list | tuple):
            if value:
                yield f"--{name}={','.join(map(str, value))}"
        elif value is not None and value != "":
            yield f"--{name}={value}"


def _failure(report: Mapping[str, Any], code: int, folder: LaunchFolder) -> LaunchError:
    """Returns the error to raise for a failed job, given the contents of its report.json."""
    text, cause = report["text"], report.get("cause")
    if not cause:
        return LaunchError(text or f"the job ended with code {code}", code)
    # Prefer the full traceback that the rank saved; the report quotes only the innermost frame.
    if (traceback := folder.traceback(cause["rank"])).exists():
        hint = cause.get("hint") and f"hint: {cause['hint']}"
        parts = [report["headline"], traceback.read_text("utf-8").rstrip(), hint]
        text = "\n\n".join(filter(None, parts))
    return LaunchError(text, code, cause["rank"])
