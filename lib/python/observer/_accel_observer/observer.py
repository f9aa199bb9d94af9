"""The connection to the supervisor, and the thread that answers its requests."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import atexit
import json
import os
import sys
import warnings
from _thread import allocate_lock, get_native_id, start_new_thread

from . import try_or
from .handlers import HANDLERS
from .sensors.main_thread import MainThread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .frames import Json

# The environment as accel set it, before the script could change os.environ.
launch_env: dict[str, str] = {}
# The real print, which many scripts replace with one that is silent in all ranks but the first.
builtin_print = print
_MAX_LINE_LENGTH = 1 << 20
# The longest time, in seconds, that the program waits for the observer or the supervisor.
_TIMEOUT = 1.0


def address(suffix: str = "") -> str:
    """Returns the abstract socket address of the supervisor, or with `suffix` a related one."""
    return "\0" + launch_env["ACCEL_OBSERVER"] + suffix


def _unprofiled(action: Callable[[], None]) -> None:
    """Arranges for `action` to run in this thread, hidden from profilers.

    Since Python 3.12 cProfile sees every thread, and a thread that blocks distorts its timings.
    Python hides whatever a profile function calls from all such tools, so `action` runs inside one.
    """

    def run(*_: object) -> None:
        sys.setprofile(None)
        action()

    sys.setprofile(run)


class Connection:
    """A connection to the supervisor that is safe to keep inside the user's program."""

    def __init__(self) -> None:
        connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        try:
            connection.settimeout(None)
            connection.connect(address())
        except OSError:
            connection.close()
            raise
        # Keep only the descriptor. A socket object would close it, or warn about it, while the
        # interpreter shuts down.
        self.descriptor = connection.detach()
        self._identity = os.fstat(self.descriptor)
        self._sending = allocate_lock()
        self._received = b""

    def hello(self, role: str) -> None:
        slot = int(launch_env["ACCEL_SLOT"])
        self.send("hello", {"slot": slot, "role": role, "thread": get_native_id()})

    def send(self, kind: str, body: Json | None, request_id: int = 0) -> None:
        """Sends the supervisor one message: a line of JSON with a type, an id and a body.

        lib/protocol/shared/envelope.hpp describes the format.
        """
        envelope = {"type": kind, "id": request_id, "body": body}
        line = (json.dumps(envelope, ensure_ascii=False) + "\n").encode(errors="replace")
        if len(line) > _MAX_LINE_LENGTH or not self._sending.acquire(timeout=_TIMEOUT):
            return
        try:
            self._with_socket(lambda socket: socket.sendall(line, _socket.MSG_NOSIGNAL))
        finally:
            self._sending.release()

    def receive(self) -> Json | None:
        """Returns the supervisor's next message (type, id and body), or None if it has hung up."""
        while b"\n" not in self._received:
            if not (chunk := os.read(self._checked_descriptor(), 4096)):
                return None
            self._received += chunk
        line, _, self._received = self._received.partition(b"\n")
        envelope: Json = json.loads(line)
        return envelope

    def hang_up(self) -> None:
        self._with_socket(lambda socket: socket.shutdown(_socket.SHUT_RDWR))

    def close(self) -> None:
        os.close(self._checked_descriptor())

    def _checked_descriptor(self) -> int:
        """Returns the descriptor, or raises OSError if it is no longer this connection.

        A program may close all descriptors, and the number may then belong to one of its own files.
        """
        if not os.path.samestat(os.fstat(self.descriptor), self._identity):
            raise OSError("the connection was closed")
        return self.descriptor

    def _with_socket(self, action: Callable[[_socket.socket], None]) -> None:
        """Calls `action` with a temporary socket object for the descriptor."""
        socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, self._checked_descriptor())
        try:
            socket.settimeout(None)  # Override the program's socket.setdefaulttimeout().
            action(socket)
        finally:
            socket.detach()


class Observer:
    """Runs the thread that handles the supervisor's requests. Construct it on the main thread."""

    def __init__(self, role: str) -> None:
        self.role = role
        self.connection = Connection()
        self.main = MainThread()
        self._handling = allocate_lock()
        # The program's thread waits on this lock. The thread started below releases it once it has
        # sent Hello to the supervisor, and whenever a reply from the supervisor arrives.
        self._acknowledged = allocate_lock()
        self._reply: Json | None = None
        # Block all signals while the thread starts. It inherits the mask, and so never receives a
        # signal that is meant for the program.
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        self._acknowledged.acquire()
        try:
            start_new_thread(_unprofiled, (lambda: try_or(self._serve, None),))
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
        self._acknowledged.acquire(timeout=_TIMEOUT)

    def send_event(self, kind: str, body: Json) -> None:
        """Sends a message that has no reply. Errors are ignored."""
        try_or(lambda: self.connection.send(kind, body), None)

    def request(self, kind: str, body: Json, timeout: float = _TIMEOUT) -> Json | None:
        """Sends a request, and returns the supervisor's reply, or None if none comes in time."""
        self._reply = None
        try:
            self.connection.send(kind, body, request_id=1)
        except Exception:
            return None  # The program may have closed the connection, and then no reply can come.
        while self._reply is None and self._acknowledged.acquire(timeout=timeout):
            pass
        return self._reply

    def stop(self) -> None:
        """Waits for a running handler to return, and keeps any other from starting.

        A thread that is inside torch when the interpreter shuts down would abort the process.
        """
        self._handling.acquire(timeout=_TIMEOUT)
        try_or(self.connection.hang_up, None)

    def _serve(self) -> None:
        self.connection.hello(self.role)
        self._acknowledged.release()
        while message := self.connection.receive():
            if message["type"] == "reply":
                self._reply = message["body"] or {}
                try_or(self._acknowledged.release, None)
            elif self._handling.acquire(blocking=False):
                self._handle(message) if message["id"] else self._handle_event(message)
                self._handling.release()

    def _handle(self, request: Json) -> None:
        """Replies to a request. The reply is null if the type is unknown or the handler fails."""
        body = try_or(lambda: HANDLERS[request["type"]](self.main, request["body"]), None)
        try_or(lambda: self.connection.send("reply", body, request["id"]), None)

    def _handle_event(self, event: Json) -> None:
        """Acts on a message that has no reply. The supervisor sends these only for debugging."""

        def handle() -> None:
            from . import debugger

            debugger.handle(event["type"], event["body"])

        try_or(handle, None)


# This process's observer. It is None in a forked child that is not observed.
current: Observer | None = None


def start() -> None:
    global current
    launch_env.update(os.environ)
    current = Observer("helper" if "--multiprocessing-fork" in sys.argv else "program")
    if current.role == "program":
        current.main.imports.watch(_send_importing)
    atexit.register(_stop)
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)


def send_event(kind: str, body: Json) -> None:
    """Sends the supervisor a message that has no reply, if this process is observed."""
    if current:
        current.send_event(kind, body)


def _send_importing(active: bool) -> None:
    if current and current.role == "program":
        current.send_event("importing", {"active": active})


def _stop() -> None:
    if current:
        current.stop()


def _before_fork() -> None:
    """Silences Python's warning about forking with threads, if the observer's is the only cause."""
    if current and try_or(lambda: len(os.listdir("/proc/self/task")), 0) == 2:
        warnings.filterwarnings("ignore", r"This process .* is multi-threaded", DeprecationWarning)


def _after_fork() -> None:
    """Closes a forked child's copy of the connection to the supervisor.

    A child that multiprocessing forked then opens a connection of its own.
    """
    global current
    parent, current = current, None
    if parent:
        try_or(parent.connection.close, None)
        # Frames 0 to 2 are the lambda, try_or and this function. Frame 3 called os.fork.
        forking_module = try_or(lambda: sys._getframe(3).f_globals["__name__"], "")
        if forking_module.startswith(("multiprocessing.", "multiprocess.")):
            current = try_or(lambda: Observer("helper"), None)
