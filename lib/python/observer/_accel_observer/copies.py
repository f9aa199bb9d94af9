"""Where accelerate finds no device, each rank takes itself for the whole job, and says nothing."""

from __future__ import annotations

import os
import sys

_warned = False


def warn_once(variables: dict[str, str]) -> None:
    global _warned
    ranks = int(variables.get("WORLD_SIZE", "1"))
    if _warned or ranks < 2 or variables.get("LOCAL_RANK") != "0":
        return
    state = getattr(
        getattr(sys.modules.get("accelerate.state"), "PartialState", 0), "_shared_state", {}
    )
    if state.get("num_processes") != 1 or str(state.get("device")) != "cpu":
        return
    _warned = True
    message = (
        f"accel: warning: the {ranks} ranks are unconnected copies: accelerate found no GPU, and "
        "each trains alone on the CPU. Install a torch for this hardware, or pass --cpu\n"
    )
    os.write(2, message.encode())
