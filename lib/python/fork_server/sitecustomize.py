"""Holds the template back before Python runs the program.

The template has a rank's own command line. A process that is forked from it returns from this file,
and Python then reads and runs the program as it always does.
"""

import os
import sys

_folder = os.path.dirname(__file__)
_template = __import__("_accel_fork_server")
sys.path.remove(_folder)
_pid, _, _socket = os.environ.pop("ACCEL_TEMPLATE", "").partition(" ")

# Make way for the next sitecustomize. `site` ignores the error if there is none.
_this_module = sys.modules.pop("sitecustomize")
if _pid == str(os.getpid()):
    _template.serve(_socket)
else:
    __import__("sitecustomize")
