"""Copies to the ranks what a notebook has changed in imported modules.

A rank imports every module anew, and so would miss those changes. The user's own modules are copied
variable by variable, as a fork would copy them. A library's variables also describe the process
that it runs in, so only two things are copied from a library: attributes that a cell assigns, and
functions that a cell patches in.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import glob
import importlib
import os
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any

from . import serialization, source_scan
from .source_scan import AccessPath

# The values to copy, each under its access path. A path starts with the name of a module.
State = dict[AccessPath, Any]

_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
# Packages that are part of Jupyter, Colab, accel or Python. They never count as the user's own,
# wherever they are installed, and are not searched for patches.
_INFRASTRUCTURE = {
    *("IPython", "ipykernel", "google", "sitecustomize", "usercustomize"),
    *("accel_launch", "_accel_observer", "_accel_fork_server"),
    *sys.stdlib_module_names,
}
# These packages hold per-process state, so their variables are never copied wholesale like those of
# the user's own packages, even when they are run from a checkout.
_FRAMEWORKS = {"torch", "accelerate"}


def capture(cells: list[str]) -> State:
    """Returns the module state that the ranks need. `cells` is the source of the notebook."""
    _is_user_package.cache_clear()  # sys.path may have changed since the last launch.
    main = sys.modules["__main__"]
    modules = {
        name: module
        for name, module in list(sys.modules.items())
        if issubclass(type(module), types.ModuleType) and module is not main
    }
    user_modules = {
        name: each for name, each in modules.items() if _is_user_package(_package(name))
    }
    libraries = {name: each for name, each in modules.items() if name not in user_modules}

    state = dict(_user_variables(user_modules, libraries))
    assigned = dict(_assignments(cells, user_modules))
    for name, module in modules.items():
        if _package(name) not in _INFRASTRUCTURE:
            assigned.update(each for each in _members(name, module) if _is_patch(each[1]))
    for path, value in assigned.items():
        if serialization.can_send(value):
            state[path] = value
        elif path[0] in user_modules:
            state[path] = serialization.Placeholder(f"{type(value).__name__}, `{describe(path)}`,")
        else:
            advice = "which cannot be pickled; assign it inside the function"
            warnings.warn(f"the ranks do not get `{describe(path)}`, {advice}", stacklevel=3)
    return state


def restore(state: State) -> None:
    """Writes the captured values into this rank's modules."""
    replaced = {}
    for path, value in state.items():
        try:
            owner = functools.reduce(_step, path[1:-1], importlib.import_module(path[0]))
        except (Exception, SystemExit):
            continue  # Skip it: this rank lacks the module or object that would hold the value.
        with contextlib.suppress(AttributeError, LookupError):
            old = _step(owner, path[-1])
            if type(old) not in _SCALARS:
                replaced[id(old)] = old, value
            elif type(old) is type(value) and old == value:
                continue
        if isinstance(path[-1], tuple):
            owner[path[-1][0]] = value
        elif _is_record(owner) and path[-1] in vars(owner):
            vars(owner)[path[-1]] = value  # Not setattr, which a frozen dataclass refuses.
        else:
            setattr(owner, path[-1], value)

    # After `def f(config=CONFIG)`, the default argument and the module's variable are one object.
    # Where the variable was replaced above, replace the default too.
    def current(default: Any) -> Any:
        return replaced[id(default)][1] if id(default) in replaced else default

    user_modules = {path[0] for path in state if _is_user_package(_package(path[0]))}
    for name in user_modules & sys.modules.keys():
        for _, member in _members(name, sys.modules[name]):
            function = member.__func__ if type(member) in (classmethod, staticmethod) else member
            if type(function) is types.FunctionType:
                function.__defaults__ = tuple(map(current, function.__defaults__ or ())) or None
                keywords = function.__kwdefaults__ or {}
                keywords.update({key: current(default) for key, default in keywords.items()})


def describe(path: AccessPath) -> str:
    """Returns the path as Python source, such as `settings.TABLE['depth']`."""
    steps = (f"[{step[0]!r}]" if isinstance(step, tuple) else f".{step}" for step in path[1:])
    return str(path[0]) + "".join(steps)


def _step(owner: Any, step: Any) -> Any:
    """Follows one step of an access path: a dictionary key in a tuple, or an attribute's name."""
    return owner[step[0]] if isinstance(step, tuple) else getattr(owner, step)


def _package(module: str) -> str:
    return module.partition(".")[0]


@functools.cache
def _is_user_package(package: str) -> bool:
    """True if a rank can import the package, and pip did not install it."""
    if package in _INFRASTRUCTURE or package in _FRAMEWORKS:
        return False
    for finder in sys.meta_path:
        if hasattr(finder, "find_spec") and (spec := finder.find_spec(package, None)):
            locations = [*(spec.submodule_search_locations or []), spec.origin or ""]
            folder = os.path.dirname(locations[0])
            installed = folder == _STANDARD_LIBRARY or glob.glob("*.dist-info", root_dir=folder)
            return folder == os.getcwd() or bool(folder and not installed)
    return False


def _variables(module: types.ModuleType) -> dict[str, Any]:
    """Returns the module's variables. Unlike vars(), this does not make a lazy module load."""
    return dict(object.__getattribute__(module, "__dict__"))


def _members(name: str, module: types.ModuleType) -> Iterator[tuple[AccessPath, Any]]:
    """Yields the module's variables, and the attributes of the classes that it defines."""
    for variable, value in _variables(module).items():
        yield (name, variable), value
        if issubclass(type(value), type) and vars(value).get("__module__") == name:
            yield from (((name, variable, key), item) for key, item in list(vars(value).items()))


def _is_patch(value: Any) -> bool:
    """True for a function, method or property that the notebook defined."""
    if type(value) is property:
        value = value.fget
    elif type(value) in (classmethod, staticmethod):
        value = value.__func__
    return serialization.is_notebook_function(value)


def _is_record(value: Any) -> bool:
    """True for a namespace, or an instance of a user's class, that keeps data in its __dict__."""
    kind = type(value)
    plain = kind in (types.SimpleNamespace, argparse.Namespace)
    return plain or (kind.__dictoffset__ != 0 and _is_user_package(_package(kind.__module__)))


def _user_variables(
    user_modules: dict[str, types.ModuleType], libraries: dict[str, types.ModuleType]
) -> Iterator[tuple[AccessPath, Any]]:
    """Yields the variables of the user's modules that the ranks should take from the notebook."""
    files = {name: str(_variables(module).get("__file__")) for name, module in user_modules.items()}
    sources = {name: file for name, file in files.items() if file.endswith(".py")}
    from_rank = source_scan.names_from_rank(sources.values())
    # Objects that came from a library are not copied: after `from os import environ`, the rank's
    # module must keep the rank's own `environ`.
    imported = {id(value) for each in libraries.values() for value in _variables(each).values()}
    for name in sources:
        for path, value in _members(name, user_modules[name]):
            if path[1] in from_rank or path[-1].startswith("__") or _is_code(path, value):
                continue
            if type(value) in _SCALARS or id(value) not in imported or _is_pickled_by_name(value):
                yield from _sendable_parts(path, value, set())


def _is_pickled_by_name(value: Any) -> bool:
    """True for an object that pickle stores as a name, such as `F.gelu` or `torch.float16`."""
    kind = type(value)
    is_dtype = (kind.__module__, kind.__name__) == ("torch", "dtype")
    is_builtin = kind is types.BuiltinFunctionType and (
        value.__self__ is None or isinstance(value.__self__, types.ModuleType)
    )
    return is_dtype or is_builtin or issubclass(kind, type | types.FunctionType)


def _is_code(path: AccessPath, value: Any) -> bool:
    """True for modules, functions, classes and their parts, which the rank's import defines."""
    kind = type(value)
    if len(path) > 2:
        owner = vars(sys.modules[path[0]])[path[1]]
        is_enum = hasattr(type(owner), "__members__")
        return hasattr(kind, "__get__") or is_enum
    if issubclass(kind, type | types.FunctionType):
        return value.__module__ != "__main__" and value.__name__ in (path[1], "<lambda>")
    return issubclass(kind, types.ModuleType)


def _sendable_parts(
    path: AccessPath, value: Any, ancestors: set[int]
) -> Iterator[tuple[AccessPath, Any]]:
    """Yields the value if it can be pickled for a rank, or else its attributes and items that can.

    The rank keeps its own values for the other parts. `ancestors` holds the ids of the containers
    around `value`, to stop at a cycle.
    """
    if type(value) in _SCALARS or serialization.can_send(value):
        yield path, value
    elif id(value) not in ancestors:
        parts: dict[Any, Any] = dict(vars(value)) if _is_record(value) else {}
        if issubclass(type(value), dict):
            parts |= {(key,): item for key, item in dict.items(value) if type(key) in _SCALARS}
        for step, part in parts.items():
            yield from _sendable_parts((*path, step), part, ancestors | {id(value)})


def _assignments(
    cells: list[str], user_modules: dict[str, types.ModuleType]
) -> Iterator[tuple[AccessPath, Any]]:
    """Yields the path and current value of each module attribute or item that a cell assigns."""
    notebook = vars(sys.modules["__main__"])
    defined_at = {
        id(value): (name, variable)
        for name, module in user_modules.items()
        for variable, value in _variables(module).items()
        if type(value) not in _SCALARS
    }
    for name, *steps in source_scan.assignment_targets(cells):
        root = notebook.get(name)
        if issubclass(type(root), types.ModuleType):
            path = (getattr(root, "__name__", ""), *steps)
        elif isinstance(root, type) and root.__module__ != "__main__":
            path = (root.__module__, *root.__qualname__.split("."), *steps)
        elif id(root) in defined_at and root is not os.environ:
            path = (*defined_at[id(root)], *steps)
        else:
            continue
        # Skip os and sys, except for sys.argv. A rank has its own environment and streams, and gets
        # sys.path from its start script.
        if path[0] in ("os", "sys", "__main__") and path[:2] != ("sys", "argv"):
            continue
        try:
            owner = functools.reduce(_step, path[1:-1], sys.modules[path[0]])
            value = _step(owner, path[-1])
        except Exception:
            continue  # The cell's assignment never ran.
        # getattr on a class unwraps static and class methods, so read the class's __dict__.
        yield path, vars(owner).get(path[-1], value) if isinstance(owner, type) else value
