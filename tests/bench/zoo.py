"""Kinds of bug and of odd but healthy job, and what a launcher should say of each.

The jobs are in tests/verdicts/jobs. Words are regular expressions, and match whole words only.
"""

from __future__ import annotations

import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from bench.harness import ROOT

JOBS = ROOT / "tests" / "verdicts" / "jobs"


@dataclass(frozen=True)
class Kind:
    results: tuple[str, ...]  # The values that `result` in the report may have.
    name: str
    framework: str = "by_hand"  # A training loop in loops.py, or "lightning".
    says: tuple[str, ...] = ()  # What the report must say about the cause.
    hints: tuple[str, ...] = ()  # Advice that the report must give. Peers need not.
    never: tuple[str, ...] = ()  # What the report must not say.
    shows: tuple[str, ...] = ()  # What the job's output, rather than the report, must hold.
    never_shows: tuple[str, ...] = ()
    blame: Literal["culprit", "nobody", "culprit or nobody", "anybody"] = "culprit"
    within: float | None = None  # The most seconds from the bug to the job's end.
    excuse: str | None = None  # A healthy job may fail, if the report gives this hint.

    hook: str | None = None  # The function in the job, if it has another name than the kind.
    device: Literal["cpu", "cuda"] = "cpu"
    worlds: tuple[int, ...] = (2, 3, 4)
    culprits: tuple[int, ...] = (0, 1, 2, 3)
    launchers: tuple[int, ...] = (1, 2)
    wrapper: tuple[str, ...] = ()
    flags: tuple[object, ...] = ()  # accel's flags instead of --hang_timeout. Peers skip the kind.
    env: Mapping[str, str] = field(default_factory=dict)
    user: Literal["suspends", "types continue", "terminates"] | None = None

    @property
    def needs_frameworks(self) -> bool:
        """True if the job needs the Python that has transformers and Lightning."""
        return self.framework in ("trainer", "lightning")

    @property
    def healthy(self) -> bool:
        return self.results == ("succeeded",)


@dataclass(frozen=True)
class Case:
    """A kind, with everything that it leaves open decided."""

    kind: Kind
    seed: int
    world: int
    culprit: int
    step: int
    launchers: int

    @staticmethod
    def draw(kind: Kind, seed: int) -> Case:
        dice = random.Random(f"{kind.name} {seed}")
        world = dice.choice(kind.worlds)
        culprit = dice.choice([rank for rank in kind.culprits if rank < world])
        return Case(kind, seed, world, culprit, dice.randint(2, 5), dice.choice(kind.launchers))

    @property
    def ranks_to_blame(self) -> list[int | None]:
        choices: dict[str, list[int | None]] = {
            "culprit": [self.culprit],
            "nobody": [None],
            "culprit or nobody": [self.culprit, None],
            "anybody": [*range(self.world), None],
        }
        return choices[self.kind.blame]

    def __str__(self) -> str:
        return (
            f"{self.kind.name}, seed {self.seed} ({self.kind.framework}, rank {self.culprit} of "
            f"{self.world}, step {self.step}, launchers: {self.launchers})"
        )


def line(file: str, function: str, code: str, between: str = ":") -> str:
    """Returns "FILE:LINE" for the first line of `function` that holds `code`."""
    source = (JOBS / file).read_text()
    offset = source.index(code, source.index(f"def {function}("))
    number = 1 + source.count("\n", 0, offset)
    return f"{file}{between}{number}"


waits_at = partial(line, "hangs.py")
raised_at = partial(line, "failures.py", between='(:|", line )')

fails = partial(Kind, ("failed",))
hangs = partial(Kind, ("hung",))
runs = partial(Kind, ("succeeded",))

SHELL = ("sh", "-c", '"$@"; exit $?', "run.sh")
TEXT_ONLY = {"ACCEL_OBSERVE": "0"}
MAJORITY = (3, 4)
NOT_FIRST = (1, 2, 3)

ROOT_FIRST = ("JSONDecodeError.*LookupError", "the index of shard 7 is unusable")
EMPTY_BATCH = ("ValueError", "the batch is empty")
TRACKER = ("FloatingPointError", "the gradient norm is infinite")
BARRIER_AND_ALL_REDUCE = ("barrier", "all_reduce", r"Float\[8, 10\]")
EXTRA_BARRIER = (
    *BARRIER_AND_ALL_REDUCE,
    waits_at("extra_barrier", "dist.barrier"),
    waits_at("extra_barrier", "dist.all_reduce"),
)

FAILURES = [
    fails("missing_key", "ddp", ("KeyError", "attention_mask", raised_at("missing_key", "return"))),
    fails("missing_module", says=("ModuleNotFoundError", "flash_attention_kernels")),
    fails("wrong_shape", "accelerate", ("RuntimeError", "shapes cannot be multiplied")),
    fails(
        "token_out_of_range",
        "trainer",
        ("IndexError", "index out of range", raised_at("token_out_of_range", "job.model")),
    ),
    fails("same_error_everywhere", says=("ZeroDivisionError",), blame="anybody"),
    fails("chained", "fsdp2", ROOT_FIRST),
    fails("chained_as_text", says=ROOT_FIRST, hook="chained", env=TEXT_ONLY),
    fails("chained_behind_shell", says=ROOT_FIRST, hook="chained", wrapper=SHELL),
    fails(
        "exception_group",
        says=("every download failed", "mirror one is slow", "PermissionError", "two refuses"),
    ),
    fails(
        "long_message",
        says=("RuntimeError", "in loading state_dict", raised_at("long_message", "load_state")),
    ),
    fails(
        "huge_message",
        says=("ValueError", "cannot collate this batch", raised_at("huge_message", "raise")),
        never=("9999, 10000",),
    ),
    fails("endless_recursion", says=("RecursionError", "flatten")),
    fails("allocation_fails", "fsdp2", ("RuntimeError", "allocate")),
    fails("disk_full", says=("OSError", "No space left on device")),
    fails("own_connection_reset", says=("ConnectionResetError", "the metrics server"), within=8),
    fails(
        "asks_for_input",
        says=("EOFError",),
        hints=("--stdin_rank",),
        culprits=NOT_FIRST,
        launchers=(1,),
    ),
    # With the observer, the rank would wait for `accel debug`.
    fails(
        "forgotten_breakpoint",
        hints=("--stdin_rank",),
        culprits=NOT_FIRST,
        launchers=(1,),
        env={"ACCEL_OBSERVE": "0"},
    ),
    fails("loader_worker_raises", says=("FileNotFoundError", "images/0003.png")),
    fails("unused_parameters", "ddp", ("RuntimeError", "Expected to have finished reduction")),
    fails("nan_after_handled_error", says=("loss is NaN",), never=("corrupt",)),
    fails("killed_after_handled_error", says=("SIGKILL",), never=("corrupt",)),
    fails("tracker_prints_last", says=TRACKER),
    fails("tracker_prints_last_as_text", says=TRACKER, hook="tracker_prints_last", env=TEXT_ONLY),
    fails("error_on_stdout", says=("FileNotFoundError", "data/train.jsonl"), never=("deprecated",)),
    fails("pytest_fails", says=("AssertionError", "the weights differ")),
    fails("exit_with_message", says=("no checkpoint matches run-17",)),
    fails("silent_excepthook", says=("NotImplementedError", "no kernel for this layout")),
    fails("raises_and_lingers", "accelerate", EMPTY_BATCH, within=10),
    fails("raises_and_sticks_at_exit", says=EMPTY_BATCH, within=20),
    fails("slow_cleanup", says=("OverflowError", "the loss scale is too large")),
    fails(
        "survivors_save",
        says=EMPTY_BATCH,
        shows=("rank 0 has saved",),
        culprits=NOT_FIRST,
        flags=("--failure_grace", 10),
    ),
    fails("segfault", "ddp", ("SIGSEGV",)),
    fails(
        "segfault_behind_shell",
        says=("SIGSEGV|Segmentation fault",),
        hook="segfault",
        wrapper=SHELL,
    ),
    fails("aborts", says=("SIGABRT",)),
    fails("out_of_memory", "trainer", ("SIGKILL",), hints=("memory",)),
    fails("truncated_mapping", says=("SIGBUS",)),
    fails("loader_worker_killed", says=("DataLoader", "SIGKILL|signal: Killed"), hints=("memory",)),
    fails("gathers_a_shorter_batch", says=(r"Float\[5, 10\]|op.preamble.length",), worlds=MAJORITY),
    fails("gathers_a_longer_batch", says=(r"Float\[12, 10\]", r"Float\[8, 10\]"), worlds=(4,)),
    fails("bare_exit_code", says=("42",)),
    fails("stops_early_alone"),
    fails("swallows_error_and_leaves"),
    fails("uneven_data", "ddp"),
    fails("store_timeout", says=("download_dataset",), culprits=(0,)),
    fails(
        "store_timeout_elsewhere",
        says=("download_dataset",),
        hook="store_timeout",
        culprits=NOT_FIRST,
    ),
    fails("collective_timeout", says=("download_dataset",)),
    fails(
        "two_rank_zeros",
        hints=(r"(two|2|both|several|more than one|also)\b[^\n]*rank[ =]0",),
        never=("another port",),
        blame="culprit or nobody",
        worlds=(2,),
        culprits=(1,),
    ),
]

HANGS = [
    hangs("extra_barrier", says=EXTRA_BARRIER, worlds=MAJORITY),
    hangs(
        "extra_barrier_tie", says=EXTRA_BARRIER, hook="extra_barrier", worlds=(2,), blame="nobody"
    ),
    Kind(
        ("failed", "hung"),
        "extra_barrier_with_debug",
        says=("barrier|BARRIER", "all_reduce|ALLREDUCE"),
        hook="extra_barrier",
        blame="anybody",
        flags=("--env", "TORCH_DISTRIBUTED_DEBUG=DETAIL"),
    ),
    hangs("halves_disagree", says=BARRIER_AND_ALL_REDUCE, worlds=(4,), blame="nobody"),
    hangs(
        "gather_on_main_only",
        "accelerate",
        (
            r"all_gather\w*",
            r"Float\[8, 10\]",
            "barrier",
            waits_at("gather_on_main_only", "gather_for_metrics"),
            waits_at("gather_on_main_only", "wait_for_everyone"),
        ),
        worlds=(2,),
        culprits=(0,),
        blame="nobody",
    ),
    hangs(
        "gathers_an_empty_batch",
        "accelerate",
        (
            r"Float\[8, 10\]",
            r"Float\[0, 10\]",
            waits_at("gathers_an_empty_batch", "gather_for_metrics"),
        ),
        worlds=MAJORITY,
    ),
    hangs(
        "full_weights_on_one_rank",
        "fsdp2",
        (r"all_gather\w*", "barrier", waits_at("full_weights_on_one_rank", "full_tensor")),
        worlds=MAJORITY,
    ),
    hangs(
        "evaluates_alone",
        "trainer",
        (r"all_gather\w*", waits_at("evaluates_alone", "evaluate()")),
        worlds=(3,),
    ),
    hangs(
        "uneven_data_then_barrier",
        "ddp",
        ("barrier", "all_reduce", waits_at("uneven_data_then_barrier", "dist.barrier")),
        worlds=MAJORITY,
    ),
    hangs("everyone_receives", says=("everyone_receives",), blame="nobody"),
    hangs("stuck_reading", "fsdp2", ("read_shard", r"all_gather\w*")),
    hangs("stuck_behind_shell", says=("read_shard",), hook="stuck_reading", wrapper=SHELL),
    Kind(
        ("stopped",),
        "stuck_until_terminated",
        says=("read_shard",),
        hook="stuck_reading",
        blame="culprit or nobody",
        launchers=(1,),
        flags=("--hang_warning", 3),
        user="terminates",
    ),
    hangs("stuck_loader_worker", says=("read_shard",)),
    hangs(
        "stuck_deep_in_the_model",
        "trainer",
        ("read_shard", "log_activations", line("loops.py", "trainer", ".train()", '(:|", line )')),
        never=("(_call_impl.*){4}",),
    ),
    hangs("stuck_in_backward", "ddp", ("read_shard", "log_gradient")),
    hangs("stuck_in_subgroup", says=("read_shard",), worlds=(4,)),
    hangs("others_wait_elsewhere", says=("read_shard", "all_reduce")),
    hangs("new_group_alone", says=("new_group_alone", "all_reduce"), worlds=MAJORITY),
    hangs("holds_the_gil", says=("holds_the_gil", "all_reduce")),
    hangs("endless_loop", says=("endless_loop",)),
    hangs("waits_for_a_child", says=("waits_for_a_child",)),
    hangs("prefetch_thread_died", says=("prefetch_thread_died",)),
    hangs("frozen", says=("SIGSTOP|stopped|suspended",)),
    hangs("chatty_deadlock", says=("chatty_deadlock",)),
    hangs("deadlock_without_torch", says=("deadlock_without_torch",), blame="nobody"),
    hangs("all_stuck_alike", says=("all_stuck_alike",), blame="nobody"),
    hangs("thread_outlives_training", says=("read_shard",), blame="culprit or nobody"),
]

advised_at = partial(line, "advice.py")
# Whether Gloo aborts a rank or waits for ever depends on which ranks have the larger tensor.
mismatch = partial(Kind, ("failed", "hung"), worlds=(3,))
UNEVEN = r"left the loop at \w+\.py:\d+ in {} before ranks? [^;]*; give every rank the same number"
NOT_SHAPES = "pad them"
FULL_DISK = ("File too large", "then got this error")

ADVICE = [
    mismatch(
        "uneven_data_then_metric",
        "ddp",
        hints=(UNEVEN.format("uneven_epoch"),),
        never=(NOT_SHAPES, "find_unused_parameters", "only ranks?"),
    ),
    mismatch(
        "uneven_evaluation",
        "accelerate",
        hints=(UNEVEN.format("uneven_evaluation"),),
        never=(NOT_SHAPES,),
        worlds=(2,),
        blame="nobody",
    ),
    fails("uneven_data_then_exit", "ddp", hints=(UNEVEN.format("uneven_epoch"),), worlds=(3,)),
    mismatch(
        "saves_on_one_rank",
        "fsdp2",
        says=(advised_at("saves_on_one_rank", "dcp.save"),),
        hints=(r"only rank \d reached [^;]* because of 'if job.rank == job.culprit' in line",),
        never=(NOT_SHAPES, "number of batches"),
    ),
    mismatch(
        "logs_on_one_rank_after_an_epoch",
        "ddp",
        hints=(r"only rank \d reached advice.py:\d+ in log_loss, because of",),
        never=(NOT_SHAPES, "number of batches"),
    ),
    mismatch(
        "skips_a_layer",
        "ddp",
        hints=("find_unused_parameters",),
        never=(NOT_SHAPES, "number of batches"),
    ),
    hangs(
        "logs_different_keys",
        "lightning",
        says=(r"logger_connector/result.py:\d+ in compute", r"fit_loop.py:\d+ in advance"),
        hints=("sync_dist",),
        shows=("cannot act on SIGTERM",),
        never_shows=("raise --shutdown_timeout",),
        blame="nobody",
        worlds=(2,),
        launchers=(1,),
    ),
    hangs(
        "saving_thread_shares_the_group",
        says=(r"thread \S+, which entered all_gather", "state_dict_saver.py"),
        hints=("two threads of one rank use the same process group",),
        worlds=(3,),
    ),
    fails("one_shard_fails", says=FULL_DISK, worlds=(3,), culprits=(2,), launchers=(2,)),
    fails("one_shard_fails_in_a_subgroup", says=FULL_DISK, worlds=(3,), culprits=(2,)),
    fails(
        "every_rank_opens_one_port",
        says=("Address already in use",),
        hints=("LOCAL_RANK",),
        never=("main_process_port",),
        culprits=NOT_FIRST,
        launchers=(1,),
    ),
    hangs(
        "import_waits_for_a_stale_lock",
        says=("file_baton.py",),
        hints=("lock file",),
        blame="nobody",
    ),
    fails(
        "killed_in_training",
        "ddp",
        says=("SIGKILL", r"was at step \d and used \d+ MiB of memory"),
        never=("loading the dataset", "likely out of memory"),
    ),
]

HEALTHY = [
    runs("silent_all_reduce", "ddp"),
    runs("silent_behind_shell", hook="silent_all_reduce", wrapper=SHELL),
    runs("silent_subgroup", worlds=MAJORITY),
    runs("send_and_receive_only"),
    runs("trains_in_a_thread"),
    runs("progress_bar", "accelerate", culprits=(0,)),
    runs("slow_imports"),
    runs("slow_imports_after_torch"),
    runs("debugger_prompt", culprits=(0,), user="types continue"),
    runs("suspended", user="suspends"),
    runs("slow_save", shows=("slow_save",), flags=("--hang_warning", 2)),
    runs("handled_errors"),
    runs("fatal_looking_lines", shows=("x Fatal signal: y", "carrying on")),
    runs("helper_thread_raises"),
    runs("children_crash"),
    runs("rank_zero_leaves", worlds=MAJORITY),
    runs("second_init", culprits=(0,), excuse="init_process_group"),
    runs("uneven_data_with_join", "ddp"),
    runs("fork_and_spawn"),
    runs("loader_workers"),
    runs("executes_itself"),
    runs("closes_descriptors"),
    runs("own_handlers"),
    runs("seeded_random_numbers"),
    runs("pytest_passes"),
    runs("saves_and_evaluates", "trainer"),
    runs("gathers_full_weights", "fsdp2"),
]

KINDS = {kind.name: kind for kind in FAILURES + HANGS + ADVICE + HEALTHY}
