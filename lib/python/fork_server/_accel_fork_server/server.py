"""The template's life: it imports, and then forks whenever it is asked to."""

import os
import signal
import site
import sys
from pathlib import Path
from typing import NoReturn

from . import audit, fresh, rank
from .imports import Imports, SpoiledError
from .link import Link

_NAME = Path("/proc/self/comm")


def _finish_start_up() -> Exception | None:
    """Does now what `site` would do after this sitecustomize. Returns what it is to be told."""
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


def _make_way(link: Link, why: str, module: str = "", effects: str = "") -> NoReturn:
    link.reply(forked=False, module=module, why=why, effects=effects)
    link.receive()
    os._exit(0)


def _fork(count: int) -> bool:
    """True in the new processes. As orphans they are the supervisor's children."""
    parent = audit.fork()
    if parent == 0:
        for _ in range(count):
            if audit.fork() == 0:
                return True
        os._exit(0)
    if os.waitpid(parent, 0)[1] != 0:
        sys.exit("the template cannot fork")
    return False


def serve(socket: str, at_start: set[str]) -> Exception | None:
    own_modules = set(sys.modules) - at_start
    link = Link(socket)
    request, _ = link.receive()
    # The observer looks for its socket now, and again in each rank.
    watch = audit.Audit(set(request["rank_variables"]) - {"ACCEL_OBSERVER"})
    failure = _finish_start_up()
    if why := watch.objection():
        sys.exit(f"as it starts, Python {why}")
    seeds = fresh.Seeds()
    imports = Imports(request["modules"], request["left_out"], watch, seeds)
    imports.refuse_shadows(own_modules)
    try:
        imports.load()
    except SpoiledError as error:
        watch.remove_empty_folders()
        _make_way(link, error.why, error.module, " ".join(error.effects))
    watch.close()
    seeds.close()
    if observer := sys.modules.get("_accel_observer"):
        observer.load()
    for stream in (sys.stdout, sys.stderr):
        stream.flush()

    # A scheduler signals every process of a job. Those for a new rank wait until it is one.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    name = _NAME.read_bytes().rstrip(b"\n")
    _NAME.write_bytes(b"accel-template")
    while not _fork(request["count"]):
        link.reply(forked=True)
        request, _ = link.receive()
        if changed := imports.change():
            _make_way(link, f"{changed} has changed")

    link.close()
    os.setpgid(0, 0)
    _NAME.write_bytes(name)
    seeds.renew()
    fresh.renew()
    with Link(socket) as link:
        order, descriptors = link.receive()
    rank.become(order, descriptors)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return failure
