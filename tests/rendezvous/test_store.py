"""accel's store client against each program that may host the store."""

import os
import socket
import subprocess
import sys

import pytest

from support.jobs import BIN, ROOT, TEST_BIN
from support.network import needs_store

pytestmark = needs_store

HOSTS = {
    "accel-store": [BIN / "accel-store"],
    "accel-store on an older LibTorch": [ROOT / "build-cuda/bin/accel-store"],
    "python": [sys.executable, ROOT / "lib/python/accel_launch/store.py"],
}


@pytest.mark.parametrize("command", HOSTS.values(), ids=HOSTS)
def test_client(command):
    if not os.path.exists(command[0]):
        pytest.skip(f"{command[0]} is not built")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        descriptor, port = listener.fileno(), str(listener.getsockname()[1])
        arguments = [str(descriptor), "127.0.0.1", port]
        host = subprocess.Popen([*command, *arguments], pass_fds=[descriptor])
    try:
        client = [TEST_BIN / "rendezvous_test", "[store]"]
        subprocess.run(client, env={**os.environ, "ACCEL_TEST_STORE_PORT": port}, check=True)
    finally:
        host.kill()
        host.wait()
