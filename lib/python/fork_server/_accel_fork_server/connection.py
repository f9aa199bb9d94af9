"""The connection to the supervisor, whose messages are in lib/protocol/fork_server.hpp."""

import json
import os
import socket
from typing import Any

_MAX_DESCRIPTORS = 8


def _as_os_strings(value: Any) -> Any:
    """Returns `value` with each string as Python would have read it from the operating system."""
    if isinstance(value, list):
        return [_as_os_strings(item) for item in value]
    if not isinstance(value, dict):
        return os.fsdecode(value.encode()) if isinstance(value, str) else value
    if isinstance(value.get("bytes"), list):
        return os.fsdecode(bytes(value["bytes"]))
    return {_as_os_strings(key): _as_os_strings(item) for key, item in value.items()}


class Connection(socket.socket):
    """A connection to the supervisor's abstract Unix socket `name`."""

    def __init__(self, name: str) -> None:
        super().__init__(socket.AF_UNIX)
        self.settimeout(None)
        self.connect("\0" + name)
        self._request_id = 0

    def receive(self) -> tuple[Any, list[int]]:
        """Returns the next message's body and descriptors. Exits if the supervisor hangs up."""
        line, descriptors, *_ = socket.recv_fds(self, 1, _MAX_DESCRIPTORS)
        while not line.endswith(b"\n"):
            line += self.recv(1 << 16) or os._exit(0)
        message = json.loads(line)
        self._request_id = message["id"]
        return _as_os_strings(message["body"]), descriptors

    def reply(self, **body: str | bool) -> None:
        """Answers the last request."""
        line = json.dumps(
            {"type": "reply", "id": self._request_id, "body": body}, ensure_ascii=False
        )
        self.sendall(line.encode(errors="replace") + b"\n")
