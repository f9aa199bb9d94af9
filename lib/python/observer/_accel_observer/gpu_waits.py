"""Tells from a thread's Python stack whether it waits for its GPU.

Nothing else tells that safely. A thread that waits for a GPU spins, so the kernel sees it compute.
torch learns only up to a second later that a collective has ended. And a CUDA call from the
observer could spoil the capture of a graph.
"""

from __future__ import annotations

import sys

from . import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType

    from .peek import Call

#: What torch does in these is work for the CPU and the disk.
_HOST_WORK = ("/torch/utils/data/", "/torch/serialization.py", "/torch/distributed/checkpoint/")
_WAITING_CALLS = (
    # These copy between the host and the GPU, or wait for it outright.
    *(".item(", ".tolist(", ".cpu(", ".cuda(", ".to(", ".copy_(", "device="),
    *(".replay(", ".wait(", "synchronize("),
    # These read the number in a tensor that they are given.
    *("float(", "int(", "bool(", "round(", "max(", "min(", "sorted(", "any(", "all(", "math."),
    # The results of these depend on a tensor's values, in their size or as a Python value.
    *("nonzero(", "unique(", "masked_select(", "bincount(", "repeat_interleave(", "where("),
    *("equal(", "allclose("),
)
#: Operators, as in `if loss > 10`, `"%f" % loss` and `logits[mask]`. They do not let another thread
#: run unless their operand does, as a tensor does that has to be read from the GPU.
_WAITING_INSTRUCTIONS = (
    *("TO_BOOL", "UNARY_NOT", "POP_JUMP_IF_FALSE", "POP_JUMP_IF_TRUE", "JUMP_FORWARD_IF"),
    *("BINARY_", "INPLACE_", "COMPARE_OP", "CONTAINS_OP", "STORE_SUBSCR"),
)
_MOST_PLACES = 4096

_known_places: dict[tuple[str, int | None, int], bool] = {}


def waits_for_gpu(stack: list[Call]) -> bool:
    if not stack or any(part in code.co_filename for code, *_ in stack for part in _HOST_WORK):
        return False
    code, line, offset = stack[0]
    # Any launch of a kernel blocks once the GPU's queue is full, and most are made inside torch.
    if "/torch/" in code.co_filename and frames.is_installed(code.co_filename):
        return True
    place = code.co_filename, line, offset
    if place not in _known_places:
        if len(_known_places) >= _MOST_PLACES:
            _known_places.clear()
        _known_places[place] = _reads_a_result(code, line or 0, offset)
    return _known_places[place]


def _reads_a_result(code: CodeType, line: int, offset: int) -> bool:
    instruction = sys.modules["opcode"].opname[code.co_code[max(offset, 0)]]  # torch imports it.
    source = frames.source_line(code.co_filename, line)
    return any(name in instruction for name in _WAITING_INSTRUCTIONS) or any(
        call in source for call in _WAITING_CALLS
    )
