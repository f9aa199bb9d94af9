"""Run by the Python of an installation: its package and its binary start two ranks."""

import os
import sys

import accel_launch


def whereabouts():
    return os.environ["RANK"], os.environ["WORLD_SIZE"], os.environ["ACCEL_LAUNCHER"], sys.prefix


prefix = sys.argv[1]
assert accel_launch.__file__.startswith(prefix)
found = accel_launch.notebook_launcher(whereabouts, num_processes=2, cpu=True)
assert found == [(rank, "2", f"{prefix}/bin/accel", sys.prefix) for rank in "01"], found
