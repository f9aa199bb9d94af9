"""Starts _accel_observer, which reports this process's progress and errors to accel's supervisor.

accel puts this folder first on each rank's PYTHONPATH.

Every Python that the job starts runs this file, so it uses only syntax that all versions can parse.
"""

import os
import sys

try:  # noqa: SIM105
    __import__("_accel_observer").start()
except Exception:
    pass

# Import the environment's own sitecustomize; `site` ignores the ImportError if there is none. The
# variable keeps this module alive while its code still runs.
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
