"""Serves PyTorch's c10d store on a socket that accel has opened, if accel-store is not installed.

usage: python store.py LISTENING_FD ADDRESS PORT
"""

import resource
import signal
import sys
from typing import Any


def main(descriptor: str, address: str, port: str) -> None:
    # Ignore the signals that a scheduler sends to every process of a job. The job's launchers talk
    # through this store, and need it in order to stop together.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))

    import torch.distributed

    dist: Any = torch.distributed  # mypy cannot follow this module's build-dependent exports.
    _store = dist.TCPStore(
        address, int(port), is_master=True, wait_for_workers=False, master_listen_fd=int(descriptor)
    )
    while True:
        signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
