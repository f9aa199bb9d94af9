"""Loads the observer. accel puts this folder first on each rank's PYTHONPATH.

Every Python that the job starts runs this file, so it keeps to syntax that all of them read.
"""

import os
import sys

try:  # noqa: SIM105
    __import__("_accel_observer").start()
except Exception:
    pass

# Make way for the environment's own sitecustomize. `site` ignores the error if there is none.
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
