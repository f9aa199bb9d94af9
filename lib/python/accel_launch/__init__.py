"""Runs a function on several ranks through the accel launcher."""

from .notebook import LaunchError, notebook_launcher

__all__ = ["LaunchError", "notebook_launcher"]
