"""Prints the kind of accelerator that this Python's torch sees, and then the name of each device.

The list stands between two `<accel>` marks, which set it apart from anything that imports print.

usage: python count.py [KIND]
"""

import contextlib
import importlib
import sys
from typing import Any

# The kinds of accelerator in the order in which accelerate tries them, each with the package that
# adds the kind to torch.
KINDS = {
    "mlu": "torch_mlu",
    "sdaa": "torch_sdaa",
    "musa": "torch_musa",
    "npu": "torch_npu",
    "hpu": "habana_frameworks.torch",
    "cuda": "torch",
    "xpu": "torch",
    "neuron": "torch_neuronx",
}


def devices(kind: str) -> list[str]:
    """Returns the name of each device of this kind, or the kind itself where a name is unknown."""
    with contextlib.suppress(ImportError):
        importlib.import_module(KINDS[kind])
    module: Any = getattr(importlib.import_module("torch"), kind, None)
    names = []
    for index in range(module.device_count() if module else 0):
        try:
            names.append(" ".join(module.get_device_name(index).split()) or kind)
        except Exception:
            names.append(kind)
    return names


def main(wanted: list[str]) -> None:
    del sys.path[0]  # Keep the modules beside this script from shadowing installed ones.
    rocm = getattr(getattr(importlib.import_module("torch"), "version", None), "hip", None)
    lines = []
    for kind in [kind.replace("hip", "cuda") for kind in wanted] or KINDS:
        if names := devices(kind):
            lines = ["hip" if kind == "cuda" and rocm else kind, *names]
            break
    print("<accel>", *lines, "<accel>", sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
