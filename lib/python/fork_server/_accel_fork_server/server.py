"""The fork server's main loop: it imports once, and then forks whenever the supervisor asks."""

import os
import signal
import site
import sys
from pathlib import Path
from typing import NoReturn

from . import audit, forked_child, reset_after_fork
from .connection import Connection
from .preloader import Preloader, UnsafeImportError

_PROCESS_NAME = Path("/proc/self/comm")


def _finish_start_up() -> Exception | None:
    """Runs the start-up steps that `site` would run after accel's sitecustomize.

    Returns the error that the next sitecustomize raised, if any, which each rank passes on to
    `site`.
    """
    # The first entry is the fork server's own folder, which the ranks must not inherit.
    rest = os.environ.pop("PYTHONPATH").partition(":")[2]
    if rest:
        os.environ["PYTHONPATH"] = rest
    failure = None
    try:
        __import__("sitecustomize")
    except Exception as error:
        failure = error
    if site.ENABLE_USER_SITE:
        site.execusercustomize()
    return failure


def _ask_for_replacement(
    connection: Connection, why: str, module: str = "", effects: str = ""
) -> NoReturn:
    """Tells the supervisor why a new fork server is needed, and waits to be killed."""
    connection.reply(forked=False, module=module, why=why, effects=effects)
    connection.receive()
    os._exit(0)


def _fork(count: int) -> bool:
    """Forks `count` children.

    Returns True in each child, and False in the fork server. An intermediate process forks the
    children and exits, so that the supervisor adopts them.
    """
    parent = audit.fork()
    if parent == 0:
        for _ in range(count):
            if audit.fork() == 0:
                return True
        os._exit(0)
    if os.waitpid(parent, 0)[1] != 0:
        sys.exit("the fork server cannot fork")
    return False


def serve(socket: str, initial_modules: set[str]) -> Exception | None:
    """Preloads the program's packages, then forks ranks whenever the supervisor asks.

    Returns only in a forked rank, with the error that the environment's own sitecustomize raised,
    if any.

    `initial_modules` names the modules that were loaded before the fork server's own imports.
    """
    server_modules = set(sys.modules) - initial_modules
    connection = Connection(socket)
    request, _ = connection.receive()
    # An import that reads a per-rank variable cannot be preloaded. Exempt ACCEL_OBSERVER: accel's
    # own _accel_observer package reads it now, but reads it again in each rank.
    import_audit = audit.Audit(set(request["rank_variables"]) - {"ACCEL_OBSERVER"})
    failure = _finish_start_up()
    if why := import_audit.problem():
        sys.exit(f"during its startup, Python {why}")
    seeds = reset_after_fork.Seeds()
    preloader = Preloader(request["modules"], request["left_out"], import_audit, seeds)
    preloader.exit_if_shadowed(server_modules)
    try:
        preloader.load()
    except UnsafeImportError as error:
        import_audit.remove_empty_folders()
        _ask_for_replacement(connection, error.why, error.module, " ".join(error.effects))
    import_audit.close()
    seeds.close()
    if observer := sys.modules.get("_accel_observer"):
        observer.load()
    for stream in (sys.stdout, sys.stderr):
        stream.flush()

    # A scheduler signals every process of a job, so block all signals here. A forked child gets its
    # pending signals once it has become a rank.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    name = _PROCESS_NAME.read_bytes().rstrip(b"\n")
    _PROCESS_NAME.write_bytes(b"accel-preload")
    while not _fork(request["count"]):
        connection.reply(forked=True)
        request, _ = connection.receive()
        if changed := preloader.what_changed():
            _ask_for_replacement(connection, f"{changed} has changed")

    # From here on, this process is a forked child.
    connection.close()
    os.setpgid(0, 0)
    _PROCESS_NAME.write_bytes(name)
    seeds.reseed()
    reset_after_fork.reset_interpreter()
    with Connection(socket) as connection:
        command, descriptors = connection.receive()
    forked_child.run_command(command, descriptors)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return failure
