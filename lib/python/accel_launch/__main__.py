"""`python -m accel_launch ARGUMENTS` is `accel ARGUMENTS`, with jobs that run under that Python."""

import os
import signal
import sys

from .binary import find_accel

EXIT_NOT_FOUND = 127


def main() -> None:
    try:
        accel = find_accel()
    except FileNotFoundError as error:
        print(f"accel: {error}", file=sys.stderr)
        sys.exit(EXIT_NOT_FOUND)
    # Python ignores these signals when it starts, and accel and its ranks would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    python = os.environ.get("PYTHON_EXEC") or sys.executable
    os.execve(accel, [accel, *sys.argv[1:]], {**os.environ, "PYTHON_EXEC": python})


if __name__ == "__main__":
    main()
