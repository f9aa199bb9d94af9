"""Runs one of accelerate's own commands, or says what to install if the command is missing.

usage: python hand_over.py COMMAND [ARGUMENTS...]
"""

import importlib
import importlib.util
import shlex
import sys
from typing import NoReturn

EXIT_NOT_FOUND = 127
# The module in accelerate.commands that implements each command.
MODULES = {
    "estimate-memory": "estimate",
    "merge-weights": "merge",
    "to-fsdp2": "to_fsdp2",
    "tpu-config": "tpu",
}


def exit_with_install_hint(problem: str, *packages: str) -> NoReturn:
    install = shlex.join([sys.executable, "-m", "pip", "install", *packages])
    print(f"accel: {problem}; run: {install}", file=sys.stderr)
    sys.exit(EXIT_NOT_FOUND)


def main(command: str) -> None:
    del sys.path[0]  # Keep the modules beside this script from shadowing installed ones.
    try:
        if not importlib.util.find_spec(f"accelerate.commands.{MODULES[command]}"):
            exit_with_install_hint(
                f"this accelerate is too old for '{command}'", "--upgrade", "accelerate"
            )
        run = importlib.import_module("accelerate.commands.accelerate_cli").main
    except ModuleNotFoundError as error:
        missing = (error.name or "accelerate").partition(".")[0]
        exit_with_install_hint(
            f"'{command}' is accelerate's own command, and {missing} is missing", "accelerate"
        )
    sys.argv[0] = "accelerate"
    run()


if __name__ == "__main__":
    main(sys.argv[1])
