"""Checks that imports leave the fork server safe to fork: a forked rank must act like a new one."""

import contextlib
import os
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Collection, Iterator
from typing import Any

_HARMLESS_FILES = ("/dev/null", "/dev/random", "/dev/urandom")
_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg", "/dev/accel", "/dev/davinci")
# Threads whose libraries work without them in a forked child.
_HARMLESS_THREADS = ("jemalloc_bg_thd",)
# The name of the one writable shared mapping that does not rule out forking. It is libomp's, which
# makes a new mapping in each forked child.
_HARMLESS_SHARED_MEMORY = "__KMP_REGISTERED_LIB_"
# Setting this variable before torch is imported is harmless, because torch reads it only when asked
# for GPUs. Lightning sets it.
_READ_LATE = "PYTORCH_NVML_BASED_CUDA_CHECK"
# Packages that iterate over os.environ as they load, but are known to use no per-rank variable.
_HARMLESS_READERS = {"fsspec", "torch", "tqdm", *sys.stdlib_module_names}
# The functions through which tempfile makes every folder, file and name, with what each makes.
_TEMPORARY_KINDS = {"mkdtemp": "directory", "_mkstemp_inner": "file", "mktemp": "file name"}


def fork() -> int:
    """Forks, hiding Python's warning about threads; Audit checks that no needed thread is lost."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return os.fork()


def _lines(path: str) -> list[str]:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read().splitlines()
    return []


def _open_files() -> dict[str, str]:
    """Returns what each open file descriptor refers to."""
    files = {}
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            files[descriptor] = os.readlink(f"/proc/self/fd/{descriptor}")
    return files


def _any_backend_says(predicate: str) -> bool:
    """True if the function named `predicate` returns true for any of torch's device modules."""
    torch = sys.modules.get("torch")
    kinds = ("cuda", "xpu", "mtia", "npu", "hpu", "mlu", "musa")
    backends = [vars(torch).get(kind) for kind in kinds] if torch else []
    return any(getattr(backend, predicate, bool)() for backend in backends)


def _survives_fork() -> bool:
    """True unless torch has used a GPU driver, which torch can tell only in a forked child."""
    child = fork()
    if child == 0:
        try:
            os._exit(_any_backend_says("_is_in_bad_fork"))
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _package_reading_environ() -> str:
    """Returns the name of the package that is iterating over os.environ."""
    frame: Any = sys._getframe(2)
    while (name := frame.f_globals.get("__name__", "")) in ("os", "collections.abc", "copy"):
        frame = frame.f_back
    return str(name).partition(".")[0]


class Audit:
    """Records what imports do to os.environ and with tempfile, from construction until `close`."""

    def __init__(self, rank_variables: Collection[str]) -> None:
        # Describes the first use of a per-rank variable, such as RANK. Empty if there was none.
        self.variables_used = ""
        # True if an import may have changed how torch loads: before torch was imported, it set an
        # environment variable or used a per-rank one, such as RANK.
        self.affects_torch = False
        self._inherited = _open_files()
        self._watched = {*rank_variables, *map(os.fsencode, rank_variables)}
        self._environ_class: type[Any] = type(os.environ)
        os.environ.__class__ = os.environb.__class__ = self._watching_class()
        self._temporary: dict[str, str] = {}  # The value is "directory", "file" or "file name".
        self._tempfile_functions = {name: getattr(tempfile, name) for name in _TEMPORARY_KINDS}
        for name, make in self._tempfile_functions.items():
            setattr(tempfile, name, self._recording(make, _TEMPORARY_KINDS[name]))

    def close(self) -> None:
        os.environ.__class__ = os.environb.__class__ = self._environ_class
        vars(tempfile).update(self._tempfile_functions)
        self._tempfile_functions.clear()

    def remove_empty_folders(self) -> None:
        """Removes the empty temporary folders that imports made, before this fork server exits."""
        for path in self._temporary:
            with contextlib.suppress(OSError):
                os.rmdir(path)

    def problem(self) -> str:
        """Returns why this process can no longer be forked, or an empty string if it can."""
        if self.variables_used:
            return self.variables_used
        if _any_backend_says("is_initialized") or not _survives_fork():
            return "starts CUDA, which a forked process cannot use"
        return next(self._unforkable_resources(), "")

    def _unforkable_resources(self) -> Iterator[str]:
        """Yields a reason for each resource that forked ranks would lose or wrongly share."""
        files = [file for fd, file in _open_files().items() if self._inherited.get(fd) != file]
        mappings = [[*line.split(None, 5), ""] for line in _lines("/proc/self/maps")]
        for file in [*files, *(mapping[5] for mapping in mappings)]:
            if file.startswith(_GPU_DEVICES):
                yield f"opens the GPU device {file}"
        # Thread pools that handle forks, such as OpenBLAS's, were stopped by the fork in
        # _survives_fork. Any thread that is still running would be lost.
        names = {each.native_id: each.name for each in threading.enumerate()}
        for thread in set(map(int, os.listdir("/proc/self/task"))) - {os.getpid()}:
            for name in _lines(f"/proc/self/task/{thread}/comm"):
                if name not in _HARMLESS_THREADS:
                    yield f"starts a thread ({names.get(thread, name)}), which a fork would lose"
        # waitpid raises once no child is left, so the yield is reached only if one still runs.
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            yield "starts a process, which the ranks would share"
        for file in files:
            if file not in _HARMLESS_FILES:
                yield f"keeps {file} open, which the ranks would share"
        for _, permissions, _, _, _, file, *_ in mappings:
            if permissions[1::2] == "ws" and _HARMLESS_SHARED_MEMORY not in file:
                yield "maps memory that the ranks would share"
        for path, kind in self._temporary.items():
            if kind == "file name" or os.path.lexists(path):
                yield f"makes a temporary {kind}, which the ranks would share"

    def _recording(self, make: Callable[..., Any], kind: str) -> Callable[..., Any]:
        """Returns a wrapper of the tempfile function `make` that records each path it makes."""

        def record(*arguments: Any, **options: Any) -> Any:
            made = make(*arguments, **options)
            # Record nothing after `close`. A module that ran `from tempfile import mkdtemp` keeps
            # calling this wrapper in the ranks.
            if self._tempfile_functions:
                self._temporary[made[1] if kind == "file" else made] = kind
            return made

        return record

    def _record_use(self, use: str) -> None:
        self.variables_used = self.variables_used or use
        self.affects_torch |= "torch" not in sys.modules

    def _watching_class(self) -> type[Any]:
        """Returns a subclass of os.environ's class that records reads, writes and iteration."""

        def get(environment: Any, name: Any) -> Any:
            if name in self._watched:
                self._record_use(
                    f"uses the variable {os.fsdecode(name)}, which differs between ranks"
                )
            return self._environ_class.__getitem__(environment, name)

        def put(environment: Any, name: Any, value: Any) -> None:
            if name in self._watched:
                self._record_use(
                    f"sets the variable {os.fsdecode(name)}, which differs between ranks"
                )
            self.affects_torch |= "torch" not in sys.modules and name != _READ_LATE
            self._environ_class.__setitem__(environment, name, value)

        def each(environment: Any) -> Any:
            if _package_reading_environ() not in _HARMLESS_READERS:
                self._record_use("reads the whole environment, which differs between ranks")
            return self._environ_class.__iter__(environment)

        methods = {"__getitem__": get, "__setitem__": put, "__iter__": each}
        return type(self._environ_class.__name__, (self._environ_class,), methods)
