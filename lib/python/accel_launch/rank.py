"""The code that each rank of notebook_launcher runs, and the files it shares with the notebook."""

from __future__ import annotations

import importlib
import os
import sys
import traceback
from pathlib import Path

from . import devices, library_settings, module_state, serialization
from .inherited_state import InheritedState

_SCRIPT = """\
import sys

sys.path[:] = {path!a}
{imports}


def main():
    import accel_launch.rank

    accel_launch.rank.run({folder!a})


if __name__ == "__main__":
    main()
"""


class LaunchFolder:
    """The temporary folder that carries one call to the ranks, and their results back."""

    def __init__(self, path: str) -> None:
        self.path = Path(path)
        self.script = self.path / "accel_rank.py"
        self.config = self.path / "config.yaml"
        self.inherited_state = self.path / "inherited_state"
        self.call = self.path / "call"
        self.logs = self.path / "logs"

    def write_script(self) -> None:
        """Writes the script that accel runs in each rank, with the notebook's sys.path in it."""
        path = [*map(str, sys.path), str(Path(__file__).parents[1])]
        # Import torch at the top of the script, because --preload imports ahead of time only what a
        # script's first lines import.
        imports = "import torch" if "torch" in sys.modules else ""
        self.script.write_text(_SCRIPT.format(path=path, imports=imports, folder=str(self.path)))

    def result(self, rank: int) -> Path:
        return self.path / f"result.{rank}"

    def results(self) -> list[Path]:
        return sorted(self.path.glob("result.*"), key=lambda file: int(file.suffix[1:]))

    def traceback(self, rank: int) -> Path:
        return self.path / f"traceback.{rank}"


def _own_rank() -> int:
    if devices.on_xla():
        return int(importlib.import_module("torch_xla.runtime").global_ordinal())
    return int(os.environ.get("RANK", "0"))


def run(path: str) -> None:
    """Runs the call stored in the folder `path`, and saves its result or traceback there."""
    folder, rank = LaunchFolder(path), _own_rank()
    os.environ["ACCEL_NOTEBOOK_RANK"] = str(rank)
    # Save None first, so that a rank that calls exit(0) still has an entry in the result list.
    serialization.send_result(None, folder.result(rank))
    folder.traceback(rank).unlink(missing_ok=True)  # An earlier attempt may have left one.
    try:
        devices.select()
        inherited_state = InheritedState.load(folder.inherited_state)
        inherited_state.restore_code()
        function, args, (settings, modules) = serialization.receive_call(folder.call)
        library_settings.restore(settings)
        module_state.restore(modules)
        inherited_state.restore_random_states()
        serialization.send_result(function(*args), folder.result(rank))
    except Exception as error:
        user_frames = error.__traceback__ and error.__traceback__.tb_next
        lines = traceback.format_exception(type(error), error, user_frames)
        folder.traceback(rank).write_text("".join(lines), "utf-8", "backslashreplace")
        raise
    _destroy_process_group()


def _destroy_process_group() -> None:
    """Destroys the default process group, if the user's function left one.

    Functions written for accelerate's forked ranks rarely destroy their group, and torch then warns
    or aborts at exit.
    """
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        distributed.destroy_process_group()
