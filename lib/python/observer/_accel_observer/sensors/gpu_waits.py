"""Decides from a thread's Python stack whether the thread is waiting for its GPU.

There is no other safe way to tell. A thread that waits for a GPU spins, so Linux sees it as busy.
torch learns that a collective has ended only up to a second later. And a CUDA call from the
observer could break the capture of a CUDA graph.
"""

from __future__ import annotations

import sys

from .. import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType

    from ..thread_state import Call

# In these parts of torch, the thread works on the CPU or the disk and does not wait for the GPU.
_HOST_WORK = ("/torch/utils/data/", "/torch/serialization.py", "/torch/distributed/checkpoint/")
# A source line that contains one of these strings may wait for the GPU.
_WAITING_CALLS = (
    # These calls copy between the host and the GPU, or wait for the GPU explicitly.
    *(".item(", ".tolist(", ".cpu(", ".cuda(", ".to(", ".copy_(", "device="),
    *(".replay(", ".wait(", "synchronize("),
    # These calls read the value of a tensor that they are given.
    *("float(", "int(", "bool(", "round(", "max(", "min(", "sorted(", "any(", "all(", "math."),
    # These calls return a Python value, or a tensor whose size depends on the input's values.
    *("nonzero(", "unique(", "masked_select(", "bincount(", "repeat_interleave(", "where("),
    *("equal(", "allclose("),
)
# The bytecodes of operators, as in `if loss > 10`, `"%f" % loss` and `logits[mask]`. The observer
# can find a thread at one of these only if the operand released the GIL, as a tensor does while it
# is read from the GPU.
_WAITING_INSTRUCTIONS = (
    *("TO_BOOL", "UNARY_NOT", "POP_JUMP_IF_FALSE", "POP_JUMP_IF_TRUE", "JUMP_FORWARD_IF"),
    *("BINARY_", "INPLACE_", "COMPARE_OP", "CONTAINS_OP", "STORE_SUBSCR"),
)
_MAX_CACHED = 4096

_cache: dict[tuple[str, int | None, int], bool] = {}


def waits_for_gpu(stack: list[Call]) -> bool:
    """True if the innermost call of the stack is likely to be blocked on the GPU."""
    if not stack or any(part in code.co_filename for code, *_ in stack for part in _HOST_WORK):
        return False
    code, line, offset = stack[0]
    # Count any call inside torch as a wait: most kernel launches are there, and any launch blocks
    # once the GPU's queue is full.
    if "/torch/" in code.co_filename and frames.is_installed(code.co_filename):
        return True
    location = code.co_filename, line, offset
    if location not in _cache:
        if len(_cache) >= _MAX_CACHED:
            _cache.clear()
        _cache[location] = _reads_a_result(code, line or 0, offset)
    return _cache[location]


def _reads_a_result(code: CodeType, line: int, offset: int) -> bool:
    """True if the instruction at `offset`, or its source line, may read a value from the GPU."""
    # Take `opcode` from sys.modules instead of importing it; torch has already loaded it.
    instruction = sys.modules["opcode"].opname[code.co_code[max(offset, 0)]]
    source = frames.source_line(code.co_filename, line)
    return any(name in instruction for name in _WAITING_INSTRUCTIONS) or any(
        call in source for call in _WAITING_CALLS
    )
