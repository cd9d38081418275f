"""The keywords that everything which runs a module takes."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Callable, Mapping
from typing import Any

from xlabench.core import Error, did_you_mean


@dataclasses.dataclass(frozen=True)
class RunOptions:
    """How to run a module. An executor passes these on to the `Interpreter` that serves its fallbacks."""

    max_loop_iterations: int | None = None
    """The most times that one execution of one `while` may run its body."""
    custom_calls: Mapping[str, Callable[..., Any]] = dataclasses.field(default_factory=dict)
    """`fn(instruction, *operands)` for each custom-call target. These come before the built-in ones."""
    seed: int = 0
    """What `rng` draws from."""
    infeed: Any = None
    """The `queue.Queue`, deque or list that `infeed` takes from."""
    outfeed: Any = None
    """The `queue.Queue`, deque or list that `outfeed` adds literals to."""
    replicas: int = 1
    partitions: int = 1
    fast_path: bool = True
    """Whether `dot` and `convolution` use BLAS rather than a plain sum."""

    def __post_init__(self) -> None:
        for name, least in (("max_loop_iterations", 0), ("seed", 0), ("replicas", 1), ("partitions", 1)):
            value = getattr(self, name)
            unlimited = value is None and name == "max_loop_iterations"
            if not unlimited and not (isinstance(value, numbers.Integral) and int(value) >= least):
                raise Error(f"{name} must be an integer of at least {least}, got {value!r}")
        if not isinstance(self.custom_calls, Mapping) or not all(map(callable, self.custom_calls.values())):
            raise Error(f"custom_calls must map each target to a function, got {self.custom_calls!r}")
        for name in ("infeed", "outfeed"):
            queue = getattr(self, name)
            if queue is not None and not (hasattr(queue, "put") or hasattr(queue, "append")):
                raise Error(f"{name} must be a queue.Queue, a deque or a list, got {type(queue).__name__}")

    @staticmethod
    def of(**keywords: Any) -> RunOptions:
        """The options that a user's keywords give. None stands for the default."""
        known = [field.name for field in dataclasses.fields(RunOptions)]
        for name in keywords:
            if name not in known:
                hint = did_you_mean(name, known) or f"; the options are {', '.join(known)}"
                raise Error(f"{name!r} is not an option of a run{hint}")
        return RunOptions(**{name: value for name, value in keywords.items() if value is not None})

    @property
    def device_count(self) -> int:
        return self.replicas * self.partitions
