"""Proves that this process can be forked, and that its copies will not differ from fresh ones."""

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
#: Their libraries do without them in a forked child.
_HARMLESS_THREADS = ("jemalloc_bg_thd",)
#: libomp makes another in each child.
_HARMLESS_SHARED_MEMORY = "__KMP_REGISTERED_LIB_"
#: Lightning sets it before it imports torch, which reads it only when it is asked for GPUs.
_READ_LATE = "PYTORCH_NVML_BASED_CUDA_CHECK"
#: Those that go through all variables as they load, and are known to want none of a rank's.
_HARMLESS_READERS = {"fsspec", "torch", "tqdm", *sys.stdlib_module_names}
#: Every folder, file and name that tempfile makes comes from one of these.
_TEMPORARY_KINDS = {"mkdtemp": "folder", "_mkstemp_inner": "file", "mktemp": "file name"}


def fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of threads, which are known to be harmless.
        return os.fork()


def _lines(path: str) -> list[str]:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read().splitlines()
    return []


def _open_files() -> dict[str, str]:
    files = {}
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            files[descriptor] = os.readlink(f"/proc/self/fd/{descriptor}")
    return files


def _started_device(question: str) -> bool:
    torch = sys.modules.get("torch")
    kinds = ("cuda", "xpu", "mtia", "npu", "hpu", "mlu", "musa")
    backends = [vars(torch).get(kind) for kind in kinds] if torch else []
    return any(getattr(backend, question, bool)() for backend in backends)


def _survives_fork() -> bool:
    """torch knows only in a child whether it has touched CUDA's driver."""
    child = fork()
    if child == 0:
        try:
            os._exit(_started_device("_is_in_bad_fork"))
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _reader() -> str:
    """The package that is going through os.environ."""
    frame: Any = sys._getframe(2)
    while (name := frame.f_globals.get("__name__", "")) in ("os", "collections.abc", "copy"):
        frame = frame.f_back
    return str(name).partition(".")[0]


class Audit:
    """Watches the process from its making until `close`."""

    def __init__(self, rank_variables: Collection[str]) -> None:
        #: How an import has used variables that are each rank's own; empty if none has.
        self.variables_used = ""
        #: Whether any variable was set, or a rank's used, before torch began to load.
        self.early = False
        self._inherited = _open_files()
        self._watched = {*rank_variables, *map(os.fsencode, rank_variables)}
        self._plain: type[Any] = type(os.environ)
        os.environ.__class__ = os.environb.__class__ = self._watching_class()
        self._temporary: dict[str, str] = {}  # The kind of each path.
        self._makers = {name: getattr(tempfile, name) for name in _TEMPORARY_KINDS}
        for name, make in self._makers.items():
            setattr(tempfile, name, self._recording(make, _TEMPORARY_KINDS[name]))

    def close(self) -> None:
        os.environ.__class__ = os.environb.__class__ = self._plain
        vars(tempfile).update(self._makers)
        self._makers.clear()

    def remove_empty_folders(self) -> None:
        """Cleans up after the imports of a template that is given up."""
        for path in self._temporary:
            with contextlib.suppress(OSError):
                os.rmdir(path)

    def objection(self) -> str:
        """What has been done that rules out a fork; empty if nothing has."""
        if self.variables_used:
            return self.variables_used
        if _started_device("is_initialized") or not _survives_fork():
            return "starts CUDA, which a forked process cannot use"
        return next(self._things_held(), "")

    def _things_held(self) -> Iterator[str]:
        files = [file for fd, file in _open_files().items() if self._inherited.get(fd) != file]
        mappings = [[*line.split(None, 5), ""] for line in _lines("/proc/self/maps")]
        for file in [*files, *(mapping[5] for mapping in mappings)]:
            if file.startswith(_GPU_DEVICES):
                yield f"opens the GPU device {file}"
        # Pools that can survive a fork, such as OpenBLAS's, were stopped for the one just made.
        names = {each.native_id: each.name for each in threading.enumerate()}
        for thread in set(map(int, os.listdir("/proc/self/task"))) - {os.getpid()}:
            for name in _lines(f"/proc/self/task/{thread}/comm"):
                if name not in _HARMLESS_THREADS:
                    yield f"starts a thread ({names.get(thread, name)}), which a fork would lose"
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
        def record(*arguments: Any, **options: Any) -> Any:
            made = make(*arguments, **options)
            if self._makers:  # After `from tempfile import mkdtemp`, a rank still calls this.
                self._temporary[made[1] if kind == "file" else made] = kind
            return made

        return record

    def _note(self, use: str) -> None:
        self.variables_used = self.variables_used or use
        self.early |= "torch" not in sys.modules

    def _watching_class(self) -> type[Any]:
        def get(environment: Any, name: Any) -> Any:
            if name in self._watched:
                self._note(f"uses the variable {os.fsdecode(name)}, which is each rank's own")
            return self._plain.__getitem__(environment, name)

        def put(environment: Any, name: Any, value: Any) -> None:
            if name in self._watched:
                self._note(f"sets the variable {os.fsdecode(name)}, which is each rank's own")
            self.early |= "torch" not in sys.modules and name != _READ_LATE
            self._plain.__setitem__(environment, name, value)

        def each(environment: Any) -> Any:
            if _reader() not in _HARMLESS_READERS:
                self._note("reads all variables, of which some are each rank's own")
            return self._plain.__iter__(environment)

        methods = {"__getitem__": get, "__setitem__": put, "__iter__": each}
        return type(self._plain.__name__, (self._plain,), methods)
