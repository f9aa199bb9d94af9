"""Turns this Python into the fork server, before Python gets to run the user's program.

The fork server is started with a rank's own command line. A child that is forked from the server
returns from this file, and Python then reads and runs the program as it always does.
"""

import os
import sys

_folder = os.path.dirname(__file__)
_fork_server = __import__("_accel_fork_server")
sys.path.remove(_folder)
_pid, _, _socket = os.environ.pop("ACCEL_FORK_SERVER", "").partition(" ")

# Import the next sitecustomize on sys.path; `site` ignores the ImportError if there is none. The
# fork server does that itself. The variable keeps this module alive while its code still runs.
_this_module = sys.modules.pop("sitecustomize")
if _pid == str(os.getpid()):
    _fork_server.serve(_socket)
else:
    __import__("sitecustomize")
