"""Copies a notebook's imports, cell sources and random states to its ranks.

A forked rank would inherit all three. A function relies on them without naming them, so pickling
the function does not bring them along.
"""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import linecache
import pickle
import sys
import types
from pathlib import Path
from typing import Any

from . import source_scan

# A rank does not repeat the notebook's imports of Jupyter, Colab and the standard library.
_NOT_IMPORTED = {"__main__", "IPython", "ipykernel", "google", *sys.stdlib_module_names}

# For each module with a global random generator, the functions that get and set its state.
_GENERATORS = {
    "random": ("getstate", "setstate"),
    "numpy.random": ("get_state", "set_state"),
    "torch": ("get_rng_state", "set_rng_state"),
}


@dataclasses.dataclass
class InheritedState:
    """The part of the notebook's process that each rank recreates before it runs the function."""

    # The notebook's modules, which each rank imports too, because an import may change other
    # modules: for example, importing `fastai.distributed` adds `Learner.distrib_ctx`.
    modules: list[str]
    # linecache's entries for the cells, which tracebacks and `inspect.getsource` need.
    sources: dict[str, Any]
    # Each module's random state, so that all ranks split a data set in the same way. The states
    # stay pickled until they are needed, because unpickling a state imports its module.
    random_states: dict[str, bytes]

    @staticmethod
    def capture() -> InheritedState:
        return InheritedState(
            modules=_imported_modules(),
            sources=source_scan.cached_cells(),
            random_states={
                name: pickle.dumps(getattr(sys.modules[name], get)())
                for name, (get, _) in _GENERATORS.items()
                if name in sys.modules
            },
        )

    def save(self, file: Path) -> None:
        file.write_bytes(pickle.dumps(self))

    @staticmethod
    def load(file: Path) -> InheritedState:
        state: InheritedState = pickle.loads(file.read_bytes())
        return state

    def restore_code(self) -> None:
        """Makes the cells' source available in this rank, and repeats the notebook's imports."""
        linecache.cache.update(self.sources)
        for name in self.modules:
            # A failed import is ignored. If the function needs the module, unpickling the function
            # fails next, with the reason.
            with contextlib.suppress(Exception, SystemExit):
                importlib.import_module(name)

    def restore_random_states(self) -> None:
        for name, state in self.random_states.items():
            if name in sys.modules:
                getattr(sys.modules[name], _GENERATORS[name][1])(pickle.loads(state))
        # torch.manual_seed in a cell also seeds the GPUs, so repeat that call. A seed below 2**32
        # is taken to be the user's, because an unseeded torch draws 64 random bits.
        if "torch" in self.random_states and (torch := sys.modules.get("torch")):
            cpu_state = torch.get_rng_state()
            if torch.initial_seed() < 2**32:
                torch.manual_seed(torch.initial_seed())
                torch.set_rng_state(cpu_state)


def _imported_modules() -> list[str]:
    """Returns the names of the notebook's modules that each rank should import.

    First come the modules of the notebook's global variables, and then all other loaded modules of
    the same packages.
    """
    named = []
    for value in list(vars(sys.modules["__main__"]).values()):
        if isinstance(value, types.ModuleType):
            named.append(value.__name__)
        elif isinstance(value, type | types.FunctionType):
            named.append(str(value.__module__))
    packages = {name.partition(".")[0] for name in named} - _NOT_IMPORTED
    return [
        name
        for name in dict.fromkeys([*named, *sys.modules])
        if name.partition(".")[0] in packages and not name.endswith(".__main__")
    ]
