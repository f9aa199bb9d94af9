"""Imports once what a job's ranks need, and forks them. lib/supervise/template.hpp is its peer.

Whatever goes wrong here ends the template, and the supervisor then executes the ranks.
"""

import os
import sys


def serve(socket: str) -> None:
    """Returns, or raises what the next sitecustomize did, only in a process that is now a rank."""
    at_start = set(sys.modules)
    try:
        from . import server

        error = server.serve(socket, at_start)
    except BaseException as failure:
        try:
            own = isinstance(failure, SystemExit)
            print(f"\n{failure}" if own else f"\n{failure!r}", file=sys.stderr, flush=True)
        finally:
            os._exit(1)
    if error:
        raise error
