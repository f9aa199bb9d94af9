"""accel's Python API: launching a function on several ranks, and resuming a hand-written loop."""

from .checkpointer import Checkpointer
from .notebook import LaunchError, notebook_launcher

__all__ = ["Checkpointer", "LaunchError", "notebook_launcher"]
# The version of the whole project. CMake and the wheel's metadata read it from this line.
__version__ = "0.2.0"
