"""Checks that this Python can be a fork server, and then executes it with the ranks' arguments.

usage: python start.py SOCKET PYTHON ARGUMENTS OF PYTHON...

Without these checks, a Python that skips accel's sitecustomize would run the user's program. Any
version of Python may be given this file, so it uses only syntax that all versions can parse.
"""

import os
import sys

_, _socket, _python, *_arguments = sys.argv
if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("it needs Python 3.10 or later")
# The shims of pyenv and asdf only choose a Python, so they are safe. Any other wrapper script may
# treat each rank differently.
if not os.path.samefile(_python, "/proc/self/exe") and "/shims/" not in _python:
    sys.exit(_python + " is a wrapper, which must run for each rank")
if "_accel_fork_server" not in sys.modules:
    sys.exit(_python + " does not load accel's sitecustomize from PYTHONPATH")
os.environ["ACCEL_FORK_SERVER"] = " ".join([str(os.getpid()), _socket])
os.execv(sys.executable, [sys.orig_argv[0], *_arguments])
