"""The connection to the supervisor, and the thread that answers its requests."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import atexit
import json
import os
import sys
import warnings
from _thread import allocate_lock, start_new_thread

from . import collectives, exceptions, frames, graphs, peek
from .main_thread import MainThread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    T = TypeVar("T")

#: The environment as accel set it. The script may change its own.
given: dict[str, str] = {}
_LONGEST_LINE = 1 << 20
#: How long the program waits for the observer or the supervisor, at most.
_PATIENCE = 1.0


def address(suffix: str = "") -> str:
    return "\0" + given["ACCEL_OBSERVER"] + suffix


def attempt(action: Callable[[], T], otherwise: T) -> T:
    """Private names change, and nothing that the observer does may fail the job."""
    try:
        return action()
    except Exception:
        return otherwise


def _unprofiled(action: Callable[[], None]) -> None:
    """Since Python 3.12 cProfile sees every thread, and one that blocks spoils its timings. What a
    profile function itself calls is hidden from all such tools."""

    def run(*_: object) -> None:
        sys.setprofile(None)
        action()

    sys.setprofile(run)


class Connection:
    def __init__(self) -> None:
        connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        try:
            connection.settimeout(None)
            connection.connect(address())
        except OSError:
            connection.close()
            raise
        # A socket object would close its descriptor, or warn, when the interpreter is torn down.
        self.descriptor = connection.detach()
        self._identity = os.fstat(self.descriptor)
        self._sending = allocate_lock()
        self._received = b""

    def hello(self, role: str) -> None:
        self.send("hello", {"slot": int(given["ACCEL_SLOT"]), "role": role})

    def send(self, kind: str, body: frames.Json | None, request_id: int = 0) -> None:
        """Sends one envelope, as lib/protocol/shared/envelope.hpp describes it."""
        envelope = {"type": kind, "id": request_id, "body": body}
        line = (json.dumps(envelope, ensure_ascii=False) + "\n").encode(errors="replace")
        if len(line) > _LONGEST_LINE or not self._sending.acquire(timeout=_PATIENCE):
            return
        try:
            self._use(lambda socket: socket.sendall(line, _socket.MSG_NOSIGNAL))
        finally:
            self._sending.release()

    def receive(self) -> frames.Json | None:
        """Returns the next envelope, or None once the connection has closed."""
        while b"\n" not in self._received:
            if not (chunk := os.read(self._checked(), 4096)):
                return None
            self._received += chunk
        line, _, self._received = self._received.partition(b"\n")
        envelope: frames.Json = json.loads(line)
        return envelope

    def hang_up(self) -> None:
        self._use(lambda socket: socket.shutdown(_socket.SHUT_RDWR))

    def close(self) -> None:
        os.close(self._checked())

    def _checked(self) -> int:
        """A program may close all descriptors, and this number may then be one of its files."""
        if not os.path.samestat(os.fstat(self.descriptor), self._identity):
            raise OSError("the connection was closed")
        return self.descriptor

    def _use(self, action: Callable[[_socket.socket], None]) -> None:
        socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, self._checked())
        try:
            socket.settimeout(None)  # Whatever the program has made the default.
            action(socket)
        finally:
            socket.detach()


class Observer:
    """Made on the main thread."""

    def __init__(self, role: str) -> None:
        self.role = role
        self.connection = Connection()
        self.main = MainThread()
        self._answering = allocate_lock()
        self._heard = allocate_lock()
        # The thread inherits this mask, and so takes none of the program's signals.
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        self._heard.acquire()
        try:
            start_new_thread(_unprofiled, (lambda: attempt(self._serve, None),))
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
        self._heard.acquire(timeout=_PATIENCE)

    def send_event(self, kind: str, body: frames.Json) -> None:
        attempt(lambda: self.connection.send(kind, body), None)

    def send_and_wait(self, kind: str, body: frames.Json) -> None:
        """Sends a request, and waits a short time for the supervisor's reply."""
        attempt(lambda: self.connection.send(kind, body, request_id=1), None)
        self._heard.acquire(timeout=_PATIENCE)

    def stop(self) -> None:
        """A thread that is inside torch when the interpreter ends would abort the process."""
        self._answering.acquire(timeout=_PATIENCE)
        attempt(self.connection.hang_up, None)

    def _serve(self) -> None:
        self.connection.hello(self.role)
        self._heard.release()
        while message := self.connection.receive():
            if message["type"] == "reply":
                attempt(self._heard.release, None)
            elif message["id"] and self._answering.acquire(blocking=False):
                self._answer(message)
                self._answering.release()

    def _answer(self, request: frames.Json) -> None:
        """The reply is null if the request is unknown, or if its handler fails."""
        handlers: dict[str, Callable[[frames.Json], frames.Json]] = {
            "heartbeat": self._heartbeat,
            "sample": self._sample,
            "snapshot": self._snapshot,
        }
        body = attempt(lambda: handlers[request["type"]](request["body"]), None)
        attempt(lambda: self.connection.send("reply", body, request["id"]), None)

    def _waits_for_graph(self) -> bool:
        """No counter shows a collective that is pending inside a CUDA graph."""
        return graphs.replays > 0 and attempt(self.main.waits_for_gpu, False)

    def _heartbeat(self, _: frames.Json) -> frames.Json:
        counts = collectives.counts
        progress = counts.progress() + graphs.replays
        waiting = counts.on_cpu or counts.on_gpu or self._waits_for_graph()
        moves = self.main.pulse(waiting)
        return {"progress": progress, "waiting": waiting, "timed_out": counts.failed, **moves}

    def _sample(self, _: frames.Json) -> frames.Json:
        # The stack comes first. Reading the counters gives up the GIL, and a main thread that is
        # busy in Python then keeps it for so long that it would seldom be seen at that work.
        stack = peek.calls(self.main.ident)
        counts = collectives.counts
        attempt(counts.update, None)
        sample = self.main.sample(stack, counts.on_cpu, counts.on_gpu)
        return {"collectives": counts.entered, **sample}

    def _snapshot(self, arguments: frames.Json) -> frames.Json:
        threads = frames.threads(self.main.ident)
        if arguments.get("only_threads"):
            return {"threads": threads}
        groups: list[frames.Json] = attempt(collectives.groups, [])
        chain = exceptions.describe(exceptions.chain_of(exceptions.in_hand(self.main.ident)))
        on_gpu = bool(collectives.counts.nccl) and self._waits_for_graph()
        return {"threads": threads, "groups": groups, "chain": chain, "waits_for_gpu": on_gpu}


#: None in a forked child that is not observed.
current: Observer | None = None


def start() -> None:
    global current
    given.update(os.environ)
    current = Observer("helper" if "--multiprocessing-fork" in sys.argv else "program")
    if current.role == "program":
        current.main.imports.watch(_tell_importing)
    atexit.register(_stop)
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)


def _tell_importing(active: bool) -> None:
    if current and current.role == "program":
        current.send_event("importing", {"active": active})


def _stop() -> None:
    if current:
        current.stop()


def _before_fork() -> None:
    """Python warns of a fork in a process with threads, and should not count the observer's."""
    if current and attempt(lambda: len(os.listdir("/proc/self/task")), 0) == 2:
        warnings.filterwarnings("ignore", r"This process .* is multi-threaded", DeprecationWarning)


def _after_fork() -> None:
    global current
    parent, current = current, None
    if parent:
        attempt(parent.connection.close, None)
        forker = attempt(lambda: sys._getframe(3).f_globals["__name__"], "")
        if forker.startswith(("multiprocessing.", "multiprocess.")):
            current = attempt(lambda: Observer("helper"), None)
