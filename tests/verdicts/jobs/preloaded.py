"""main.py with torch at its top, where --preload finds it."""

import runpy

import torch  # noqa: F401

if __name__ == "__main__":
    runpy.run_module("main", run_name="__main__")
