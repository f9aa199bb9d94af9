"""Runs a function on several ranks through the accel launcher."""

from .notebook import LaunchError, notebook_launcher

__all__ = ["LaunchError", "notebook_launcher"]
# The version of the whole project. CMake and the wheel's metadata read it from this line.
__version__ = "0.2.0"
