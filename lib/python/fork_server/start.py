"""Starts the template, once it is certain that sitecustomize will keep it from running the program.

usage: python start.py SOCKET PYTHON ARGUMENTS OF PYTHON...

Any Python may be given this file, so it keeps to syntax that all of them read.
"""

import os
import sys

_, _socket, _python, *_arguments = sys.argv
if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("it needs Python 3.10 or later")
# pyenv's and asdf's shims only choose a Python. Other wrappers may treat each rank differently.
if not os.path.samefile(_python, "/proc/self/exe") and "/shims/" not in _python:
    sys.exit(_python + " is a wrapper, which must run for each rank")
if "_accel_fork_server" not in sys.modules:
    sys.exit(_python + " does not load accel's sitecustomize from PYTHONPATH")
os.environ["ACCEL_TEMPLATE"] = " ".join([str(os.getpid()), _socket])
os.execv(sys.executable, [sys.orig_argv[0], *_arguments])
