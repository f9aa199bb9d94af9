"""A worker of release 0.2 speaks another protocol to the supervisor, and must still run."""

import sys

from support.jobs import write


def test_it_is_disconnected_without_being_sent_a_byte_and_runs_on(accel):
    # The runtime of 0.2 sends these lines, and takes every byte that it receives for a request.
    write(
        "t.py",
        r"""
        import os, socket
        link = socket.socket(socket.AF_UNIX)
        link.connect("\0" + os.environ["ACCEL_OBSERVER"])
        link.sendall(b'{"hello":{"role":"program","slot":0}}\n{"joining":{"rank":0}}\n')
        print("received", link.recv(1))
        """,
    )
    assert accel("launch", "--python", sys.executable, "t.py").stdout == "received b''\n"
