"""Pickles a notebook's call for the ranks, and the ranks' results for the notebook.

cloudpickle does the pickling. If torch is loaded, cloudpickle runs inside torch.save, so that
tensors that share storage still share it, and the reader can choose each tensor's device.
"""

from __future__ import annotations

import collections
import contextlib
import errno
import importlib
import io
import pickle
import pkgutil
import sys
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from . import devices

cloudpickle: Any = importlib.import_module("cloudpickle")  # cloudpickle has no type annotations.

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

# Instances of these classes are never copied to a rank. They describe the process that made them,
# which in a notebook is a world of one rank, so a copy would be wrong in a real rank.
_PROCESS_STATES = {
    ("accelerate.accelerator", "Accelerator"),
    ("accelerate.state", "AcceleratorState"),
    ("accelerate.state", "PartialState"),
}

# The types of functions, code objects and the like. pickle cannot import these by name, but
# cloudpickle can send them.
_CORE_TYPES = [each for each in vars(types).values() if isinstance(each, type)]

# In a rank, holds the notebook's classes and functions that came with the call, by name.
_from_notebook: dict[str, Any] = {}


class Placeholder:
    """Replaces an object that cannot be copied to a rank, and raises only if the rank uses it."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise RuntimeError(
            f"this {self._kind} was made in the notebook, before the ranks existed; make it, and "
            "whatever holds it, inside the function that notebook_launcher runs"
        )


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Extends cloudpickle to torch's modules and operators, and to a cell's monkey patches."""

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        # Pickle an instance of a module subclass, such as torch.ops or torch.backends.cudnn, by its
        # name. cloudpickle does that only for plain modules.
        if issubclass(kind, types.ModuleType) and kind is not types.ModuleType:
            names = (name for name, module in list(sys.modules.items()) if module is value)
            return pkgutil.resolve_name, (next(names, value.__name__),)
        if kind.__module__ == "torch._ops" and kind.__name__ in ("OpOverload", "OpOverloadPacket"):
            return pkgutil.resolve_name, (f"torch:ops.{value}",)
        # Pickle the code of a cell's function that wraps a library's function. functools.wraps
        # gives it the original's name, so if it were pickled by name the rank would get the
        # original.
        if is_notebook_function(value) and value.__module__ != "__main__":
            return self._dynamic_function_reduce(value)
        return super().reducer_override(value)


def is_notebook_function(value: Any) -> bool:
    """True for a function that a cell defined, whatever its __module__ says."""
    return type(value) is types.FunctionType and value.__globals__ is vars(sys.modules["__main__"])


def can_send(value: Any) -> bool:
    """True if the value survives pickling and unpickling, and a copy would be valid in a rank."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", type)
    kept: list[Any] = []

    class Pickler(_Pickler):
        def persistent_id(self, part: Any) -> int | None:
            kind = type(part)
            if issubclass(kind, type) and part.__module__ != "__main__" and part not in _CORE_TYPES:
                pickle.dumps(part)  # This raises unless a rank can import the class by name.
            # Keep tensors and classes out of this trial run. Copying a tensor would cost memory,
            # and unpickling a class would replace the methods of the notebook's own class.
            if issubclass(kind, (type, tensor)):
                kept.append(part)
                return len(kept) - 1
            # Refuse accelerate's per-process state, and any object with a destructor: destroying
            # the copy would release what the original still holds.
            if (kind.__module__, kind.__name__) in _PROCESS_STATES or hasattr(kind, "__del__"):
                raise pickle.PicklingError
            return None

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return kept[index]

    stream = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    try:
        Pickler(stream, buffer_callback=buffers.append).dump(value)
        stream.seek(0)
        Unpickler(stream, buffers=buffers).load()
    except Exception:
        return False
    return True


def send_call(function: Callable[..., Any], args: tuple[Any, ...], state: Any, file: Path) -> None:
    """Writes the function, its arguments and the notebook's `state` to `file`.

    All three go into one pickle, so an object that they share is still one object in the rank.
    """
    definitions: dict[str, Any] = {}
    notebook = vars(sys.modules["__main__"])

    def reduce(value: Any) -> Any:
        kind = (type(value).__module__, type(value).__name__)
        if kind in _PROCESS_STATES:
            return Placeholder, (kind[1],)
        if kind == ("torch", "device") and devices.is_accelerator(value):
            return devices.rank_device, (value.type,)
        if (name := _defined_as(value)) and notebook.get(name) is value:
            definitions[name] = value
        return None

    # `definitions` must come last: `reduce` fills it while the items before it are pickled.
    roots = {getattr(function, "__name__", "function"): function, "args": args}
    _dump((function, args, state, definitions), file, reduce, roots, "to the ranks")


def receive_call(file: Path) -> tuple[Callable[..., Any], tuple[Any, ...], Any]:
    """Reads what send_call wrote, and moves tensors from any accelerator to this rank's device."""

    def map_location(storage: Any, origin: str) -> Any:
        if not devices.is_accelerator(origin):
            return None
        device = str(devices.rank_device(origin.partition(":")[0]))
        return importlib.import_module("torch").serialization.default_restore_location(
            storage, device
        )

    function, args, state, definitions = _load(file, map_location)
    # Put the notebook's definitions into __main__, where plain pickle looks for them. torch.save
    # and all_gather_object use plain pickle.
    vars(sys.modules["__main__"]).update(definitions)
    _from_notebook.update(definitions)
    return function, args, state


def send_result(result: Any, file: Path) -> None:
    """Writes a rank's return value to `file`."""

    def reduce(value: Any) -> Any:
        # NotImplemented makes pickle store the notebook's own definitions by name. A class that
        # came back by value would replace the methods of the class in the notebook.
        known = _from_notebook.get(_defined_as(value) or "", reduce) is value
        return NotImplemented if known else None

    _dump(result, file, reduce, {"result": result}, "back to the notebook")


def receive_result(file: Path) -> Any:
    """Reads a rank's return value, with its tensors on the CPU."""
    return _load(file, "cpu")


def _defined_as(value: Any) -> str | None:
    """Returns the name of a class or function of __main__, and None for any other object."""
    definition = isinstance(value, type | types.FunctionType) and value.__module__ == "__main__"
    return value.__qualname__ if definition else None


def _dump(
    content: Any, file: Path, reduce: Callable[[Any], Any], roots: dict[str, Any], direction: str
) -> None:
    """Pickles `content` to `file`, or raises an error that names the object that failed.

    `reduce` sees each object first, and returns None to leave the object to cloudpickle. `roots`
    and `direction` serve only the error message.
    """
    latest = None

    class Pickler(_Pickler):
        def reducer_override(self, value: Any) -> Any:
            nonlocal latest
            latest = value
            answer = reduce(value)
            return super().reducer_override(value) if answer is None else answer

    try:
        with file.open("wb") as stream:
            if (torch := sys.modules.get("torch")) and content is not None:
                module = types.SimpleNamespace(__name__=__name__, Pickler=Pickler)
                torch.save(content, stream, module, pickle.HIGHEST_PROTOCOL)
            else:
                Pickler(stream).dump(content)
    except Exception as error:
        # Look for a full disk in the error's context too, because torch.save replaces the OSError
        # of a failed write with an error of its own.
        for cause in (error, error.__context__):
            if isinstance(cause, OSError) and cause.errno in _NO_ROOM:
                advice = "make room, or set TMPDIR to a larger directory"
                raise OSError(cause.errno, f"{file}: {cause.strerror}; {advice}") from None
        name = _path_to(latest, roots)
        raise pickle.PicklingError(
            f"cannot send {f'`{name}`' if name else 'an object'} ({type(latest).__name__}) "
            f"{direction}: {error}; make it inside the function, and leave it out of the result"
        ) from error


def _load(file: Path, map_location: Any) -> Any:
    with file.open("rb") as stream:
        from_torch = stream.peek(2).startswith(b"PK")  # torch.save writes a zip archive.
        if not from_torch:
            return pickle.load(stream)
        return importlib.import_module("torch").load(stream, map_location, weights_only=False)


def _path_to(target: Any, roots: dict[str, Any]) -> str | None:
    """Returns the shortest expression that leads from one of `roots` to `target`, if any does."""
    queue = collections.deque(roots.items())
    seen = set()
    while queue:
        name, value = queue.popleft()
        if value is target:
            return name
        if id(value) not in seen:
            seen.add(id(value))
            queue.extend(_children(name, value))
    return None


def _children(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yields the objects that pickling `value` would visit next, each with an expression for it."""
    if isinstance(value, types.FunctionType):
        for used in _names_used(value.__code__):
            if used in value.__globals__ and value.__module__ == "__main__":
                yield used, value.__globals__[used]
        for used, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The closure's variable is still unbound.
                yield used, cell.cell_contents
        yield f"{name}.__defaults__", value.__defaults__
    elif isinstance(value, dict):
        yield from ((f"{name}[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"{name}[{index}]", item) for index, item in enumerate(value))
    elif isinstance(value, types.MethodType):
        yield from ((f"{name}.__self__", value.__self__), (name, value.__func__))
    elif not isinstance(value, types.ModuleType | type) or _defined_as(value):
        yield f"type({name})", type(value)
        yield from ((f"{name}.{key}", item) for key, item in getattr(value, "__dict__", {}).items())


def _names_used(code: types.CodeType) -> Iterator[str]:
    """Yields the global and attribute names that `code` and its nested functions use."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_used(constant)
