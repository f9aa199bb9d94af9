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

from . import collectives, frames, hooks, observer, processes
from .observer import given

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket
    from types import ModuleType
    from typing import Any

_PORT = "ACCEL_STORE_PORT"
_AGENT = "TORCHELASTIC_USE_AGENT_STORE"
_SET_BY_PARENT = "ACCEL_SET_AGENT_STORE"
_C10D = "torch._C._distributed_c10d"

#: The store, if this process serves it.
_served: Any = None


def watch() -> None:
    if os.environ.pop(_SET_BY_PARENT, None):
        os.environ.pop(_AGENT, None)
    hooks.after_import("torch.distributed.rendezvous", _take_over)


def _take_over(rendezvous: ModuleType) -> None:
    _wrap(rendezvous)
    first_of_several = given.get("RANK") == "0" and given.get("WORLD_SIZE", "1") != "1"
    if _PORT in given and first_of_several and not _has_other_agent():
        _fork_host()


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
            observer.current.send_event("joining", {"rank": rank, "world_size": world_size})

        ours = str(port) == given.get(_PORT) and not _has_other_agent()
        first = str(rank) == given.get("RANK") == "0"
        if ours and first and _open(address):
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
    """Whether the store is served, so that ranks reach it at `address`.

    Without a host the rank serves it, because torch would listen on every interface.
    """
    if observer.attempt(lambda: _ask_host(address), False):
        return True
    observer.attempt(lambda: _serve(address), None)
    return _served is not None


def _is_own_user(connection: _socket.socket) -> bool:
    """Every user of the machine can bind, and connect to, a socket with an abstract name."""
    return processes.peer_of(connection)[1] == os.geteuid()


def _ask_host(address: str) -> bool:
    host = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    try:
        host.settimeout(30)
        host.connect(observer.address(".store"))
        if not _is_own_user(host):
            return False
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
    for signal in processes.STOP_SIGNALS:
        _signal.signal(signal, _signal.SIG_IGN)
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
    requests = socket.socket(fileno=3)
    while supervisor.descriptor not in select.select([3, supervisor.descriptor], [], [])[0]:
        observer.attempt(lambda: _answer(requests), None)


def _answer(requests: socket.socket) -> None:
    with requests.accept()[0] as rank:
        if _is_own_user(rank):
            rank.settimeout(5)
            _serve(rank.recv(1024).decode())
            rank.send(b"1")


def _serve(address: str) -> None:
    global _served
    if _served is None:
        # Before torch 2.5, only the older of its two servers takes a socket.
        version = tuple(map(int, sys.modules["torch.version"].__version__.split(".")[:2]))
        port = int(given[_PORT])
        with _listen(address, port) as listener:
            _served = sys.modules[_C10D].TCPStore(
                address,
                port,
                is_master=True,
                wait_for_workers=False,
                master_listen_fd=os.dup(listener.fileno()),
                use_libuv=version >= (2, 5) and os.environ.get("USE_LIBUV") != "0",
            )


def _listen(address: str, port: int) -> socket.socket:
    """Listens on the one address that all ranks use, or else on every address of the machine.

    `address` is what rank 0 connects to, and a script may have chosen it. Ranks on other machines
    connect to MASTER_ADDR, which behind NAT is not an address of this machine.
    """
    import errno
    import ipaddress
    import socket

    asked, planned = (
        {(each[0], each[4]) for each in socket.getaddrinfo(name, port)}
        for name in (address, given["MASTER_ADDR"])
    )
    on_one_machine = all(ipaddress.ip_address(each[0]).is_loopback for _, each in planned)
    for family, endpoint in sorted(asked if on_one_machine else asked & planned):
        try:
            return socket.create_server(endpoint, family=family)
        except OSError as error:
            if error.errno != errno.EADDRNOTAVAIL:
                raise
    if socket.has_dualstack_ipv6():
        return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
    return socket.create_server(("", port))
