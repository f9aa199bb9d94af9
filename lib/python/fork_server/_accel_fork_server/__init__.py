"""The fork server of --preload, which imports a job's packages once and then forks its ranks.

lib/supervise/workers/fork_server.hpp is the supervisor's end. Any error here ends the fork server,
and the supervisor then starts the ranks with exec instead.
"""

import os
import sys


def serve(socket: str) -> None:
    """Runs the fork server, and returns only in a forked child that has become a rank.

    If the environment's own sitecustomize raised an error, the rank raises that error again here.
    """
    initial_modules = set(sys.modules)
    try:
        from . import server

        error = server.serve(socket, initial_modules)
    except BaseException as failure:
        try:
            # Print the failure last on stderr. accel's supervisor shows that line to the user as
            # the reason why --preload is off.
            is_message = isinstance(failure, SystemExit)
            print(f"\n{failure}" if is_message else f"\n{failure!r}", file=sys.stderr, flush=True)
        finally:
            os._exit(1)
    if error:
        raise error
