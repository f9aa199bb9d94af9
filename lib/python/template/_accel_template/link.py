"""A connection to the supervisor, in the encoding of lib/base/message.hpp."""

import json
import os
import socket
from typing import Any
from urllib.parse import quote, unquote_to_bytes

_MOST_DESCRIPTORS = 8


def _unescaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {_unescaped(key): _unescaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_unescaped(item) for item in value]
    return os.fsdecode(unquote_to_bytes(value)) if isinstance(value, str) else value


class Link(socket.socket):
    def __init__(self, name: str) -> None:
        super().__init__(socket.AF_UNIX)
        self.settimeout(None)
        self.connect("\0" + name)

    def tell(self, **fields: str | bool) -> None:
        escaped = {
            key: quote(value, errors="backslashreplace") if isinstance(value, str) else value
            for key, value in fields.items()
        }
        self.sendall(json.dumps(escaped).encode() + b"\n")

    def hear(self) -> tuple[Any, list[int]]:
        """The next message and the descriptors that came with it. Exits if none will come."""
        line, descriptors, *_ = socket.recv_fds(self, 1, _MOST_DESCRIPTORS)
        while not line.endswith(b"\n"):
            line += self.recv(1 << 16) or os._exit(0)
        return _unescaped(json.loads(line)), descriptors
