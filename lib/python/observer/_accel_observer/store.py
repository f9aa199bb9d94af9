"""Moves the workers' store out of rank 0, so that it lasts for the whole attempt.

Its host is forked while torch is being imported: the process then has the store's code, but no
CUDA state and none of the job's data. It listens only once rank 0 is about to make a store on
accel's port, since a program may have another use for that port.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import gc
import os
import sys
import time
import warnings

from . import collectives, frames, observer
from .observer import given

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

_PORT = "ACCEL_STORE_PORT"
_AGENT = "TORCHELASTIC_USE_AGENT_STORE"
_SET_BY_PARENT = "ACCEL_SET_AGENT_STORE"
_C10D = "torch._C._distributed_c10d"


class _ImportWatch:
    """Finds no module, but is asked about each one, and so sees torch.distributed arrive."""

    done = False

    def find_spec(self, *_: object) -> None:
        module = None if self.done else sys.modules.get("torch.distributed.rendezvous")
        if module and hasattr(module, "_create_c10d_store"):
            self.done = True
            _wrap(module)
            first_of_several = given.get("RANK") == "0" and given.get("WORLD_SIZE", "1") != "1"
            if _PORT in given and first_of_several and not _has_other_agent():
                observer.attempt(_fork_host, None)


def watch() -> None:
    if os.environ.pop(_SET_BY_PARENT, None):
        os.environ.pop(_AGENT, None)
    sys.meta_path.insert(0, watcher := _ImportWatch())
    watcher.find_spec()  # A rank that was forked has torch already.


def _has_other_agent() -> bool:
    return os.environ.get(_AGENT) == "True"


def _wrap(rendezvous: ModuleType) -> None:
    original = rendezvous._create_c10d_store

    def create_store(*arguments: Any, **options: Any) -> Any:
        if len(arguments) < 5:
            return original(*arguments, **options)
        address, port, rank, world_size, timeout = arguments[:5]
        callers = frames.walk(sys._getframe())
        joining = any(frame.f_code.co_name == "init_process_group" for frame in callers)
        del callers
        if joining and observer.current:
            collectives.forget()
            observer.current.main.begins_work()
            observer.current.tell("joining", {"rank": rank, "world_size": world_size})

        ours = str(port) == given.get(_PORT) and not _has_other_agent()
        first = str(rank) == given.get("RANK") == "0"
        if ours and first and observer.attempt(lambda: _open(address), False):
            # torch's C++ then lets a script's own server on this port be a client, as under
            # torchrun. Its Python, which reads os.environ, goes on hosting stores on other ports.
            os.putenv(_AGENT, "True")
            os.putenv(_SET_BY_PARENT, "1")
            store = sys.modules[_C10D].TCPStore(address, port, world_size, False, timeout)
        else:
            if ours and str(rank) != "0":
                observer.attempt(lambda: _await_server(address, int(port)), None)
            store = original(*arguments, **options)
        return _unused_part(store, rank, world_size) if ours and joining else store

    rendezvous._create_c10d_store = create_store  # type: ignore[attr-defined]


def _await_server(address: str, port: int) -> None:
    """torch would sleep for half a second if it came a moment too early."""
    import socket

    deadline = time.monotonic() + 1
    while (left := deadline - time.monotonic()) > 0:
        try:
            return socket.create_connection((address, port), left).close()
        except ConnectionRefusedError:
            time.sleep(0.002 + (1 - left) / 20)


def _unused_part(store: Any, rank: int, world_size: int) -> Any:
    """Each init_process_group uses the same keys, and would read the last one's addresses."""
    count = store.add(f"accel/joins/{world_size}/{rank}", 1)
    if count == 1 and str(world_size) == given.get("WORLD_SIZE", "1"):
        return store  # As for a rank that has no observer.
    return sys.modules[_C10D].PrefixStore(f"accel/{world_size}/{count}", store)


def _open(address: str) -> bool:
    """Whether the host serves the store, which ranks reach at `address`."""
    host = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    try:
        host.settimeout(30)
        host.connect(observer.address(".store"))
        host.send(address.encode())
        return host.recv(1) == b"1"
    finally:
        host.close()


def _fork_host() -> None:
    requests = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    try:
        requests.bind(observer.address(".store"))  # Fails if the rank has forked one before.
        requests.listen()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            child = os.fork()
            if child == 0:
                try:
                    # As an orphan it is the supervisor's child, which the program cannot wait for.
                    if os.fork() == 0:
                        _host(requests.detach())
                finally:
                    os._exit(0)
        os.waitpid(child, 0)
    finally:
        requests.close()


def _host(descriptor: int) -> None:
    gc.disable()  # The program's objects would close descriptors whose numbers are used again.
    os.setsid()
    # Ranks may need the store to save after a signal that went to the whole job.
    for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2"):
        _signal.signal(getattr(_signal, "SIG" + name), _signal.SIG_IGN)
    os.dup2(descriptor, 3)
    os.closerange(4, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nothing, stream)
    supervisor = observer.Connection()
    supervisor.hello("store")

    import resource
    import select
    import socket

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    requests, store = socket.socket(fileno=3), None
    while supervisor.descriptor not in select.select([3, supervisor.descriptor], [], [])[0]:
        with requests.accept()[0] as rank:
            address = rank.recv(1024).decode()
            store = store or observer.attempt(lambda: _serve(address), None)  # noqa: B023
            rank.send(b"1" if store else b"0")


def _serve(address: str) -> Any:
    import ipaddress
    import socket

    port, names = int(given[_PORT]), (address, given.get("MASTER_ADDR", ""))
    asked, planned = (socket.getaddrinfo(name, port) for name in names)
    if all(ipaddress.ip_address(each[4][0]).is_loopback for each in asked + planned):
        family, *_, endpoint = min(asked)
        listener = socket.create_server((str(endpoint[0]), port), family=family)
    elif socket.has_dualstack_ipv6():
        listener = socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
    else:
        listener = socket.create_server(("", port))
    # Before torch 2.5, only the older of its two servers takes a socket.
    version = tuple(map(int, sys.modules["torch.version"].__version__.split(".")[:2]))
    libuv = version >= (2, 5) and os.environ.get("USE_LIBUV") != "0"
    with listener:
        return sys.modules[_C10D].TCPStore(
            address,
            port,
            is_master=True,
            wait_for_workers=False,
            master_listen_fd=os.dup(listener.fileno()),
            use_libuv=libuv,
        )
