"""Work that is remembered, and the threads that do it."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
import traceback
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

from xlabench.core import Error
from xlabench.core.errors import failure_text
from xlabench.widgets.interrupts import raise_in

P = ParamSpec("P")
T = TypeVar("T")

_UNWINDING_SECONDS = 1
_current = threading.local()


class Interrupted(KeyboardInterrupt):
    """Stops work that nobody wants any more, as Ctrl-C would."""


@dataclass(frozen=True, eq=False)
class JobKind:
    capacity: int
    """How many outcomes are remembered."""
    interruptible: bool = True
    """Whether it may be stopped midway. A compiler may not: it shares locks and threads with the whole process."""
    is_bulky: bool = False
    """Whether its outcomes hold arrays or machine code."""


@dataclass(frozen=True, eq=False)
class CachedJob(Generic[T]):
    kind: JobKind
    key: object
    label: str
    compute: Callable[[], T]

    def is_like(self, other: CachedJob[Any]) -> bool:
        return self.kind is other.kind and self.key == other.key


def cached_job(label: str, kind: JobKind) -> Callable[[Callable[P, T]], Callable[P, CachedJob[T]]]:
    """Makes a method give a job in place of its result. The arguments are the job's key, and fill in its label."""

    def decorate(method: Callable[P, T]) -> Callable[P, CachedJob[T]]:
        def deferred(*arguments: P.args, **keywords: P.kwargs) -> CachedJob[T]:
            compute = functools.partial(method, *arguments, **keywords)
            return CachedJob(kind, (*arguments[1:], *keywords.items()), label.format(*arguments[1:]), compute)

        return deferred

    return decorate


class Outcome(NamedTuple):
    value: Any = None
    error: str | None = None


class JobCache:
    """The latest outcomes of each kind of job. A failure is remembered too, as its message."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._outcomes: dict[JobKind, OrderedDict[object, Outcome]] = defaultdict(OrderedDict)

    def peek(self, job: CachedJob[Any]) -> Outcome | None:
        with self._lock:
            outcomes = self._outcomes[job.kind]
            if job.key in outcomes:
                outcomes.move_to_end(job.key)
            return outcomes.get(job.key)

    def outcome(self, job: CachedJob[Any]) -> Outcome:
        if (outcome := self.peek(job)) is None:
            worker: Worker | None = getattr(_current, "worker", None)
            try:
                outcome = Outcome(worker.run(job) if worker else job.compute())
            except BaseException as error:
                # On a worker, only `Interrupted` is an interrupt: anything else was raised by the job.
                if isinstance(error, Interrupted if worker else KeyboardInterrupt):
                    raise
                outcome = Outcome(error=failure_text(error))
            with self._lock:
                outcomes = self._outcomes[job.kind]
                outcomes[job.key] = outcome
                while len(outcomes) > job.kind.capacity:
                    outcomes.popitem(last=False)
        return outcome

    def get(self, job: CachedJob[T]) -> T:
        value: T
        value, error = self.outcome(job)
        if error is not None:
            raise Error(error)
        return value

    def clear(self, *, bulky_only: bool = False) -> None:
        with self._lock:
            for kind, outcomes in self._outcomes.items():
                if kind.is_bulky or not bulky_only:
                    outcomes.clear()


class Worker:
    """Calls `work` on a thread of its own after each `wake`. Wakes that come meanwhile make one more call."""

    def __init__(self, work: Callable[[], None], changed: threading.Condition, on_progress: Callable[[], None]) -> None:
        self._work, self._changed, self._on_progress = work, changed, on_progress
        self._is_due = False
        self._thread: threading.Thread | None = None
        # A plain lock, because an interrupt can strike inside a Condition's Python code and leave it held.
        self._lock = threading.Lock()
        self._is_stopping, self._struck_at = False, 0.0
        self.jobs: tuple[CachedJob[Any], ...] = ()
        """What it is doing, outermost first."""

    @property
    def is_busy(self) -> bool:
        return self._thread is not None

    def wake(self) -> None:
        with self._changed:
            self._is_due = True
            if self._thread is None:
                self._thread = threading.Thread(target=self._loop, name="xlabench workbench", daemon=True)
                self._thread.start()

    def _loop(self) -> None:
        _current.worker = self
        while self._begin():
            try:
                self._work()
            except Interrupted:
                self._is_due = True  # The interrupt may have been meant for the call before this one.
            except Exception:
                traceback.print_exc()

    def _begin(self) -> bool:
        with self._lock:
            self.jobs, self._is_stopping, self._struck_at = (), False, 0.0
        self._on_progress()
        with self._changed:
            is_due, self._is_due = self._is_due, False
            if not is_due:
                self._thread = None
                self._changed.notify_all()
            return is_due

    def run(self, job: CachedJob[T]) -> T:
        """Do a job on this thread, where `interrupt` can reach it."""
        outer = self.jobs
        self._enter((*outer, job))
        try:
            return job.compute()
        finally:
            with self._lock:
                self.jobs = outer

    def _enter(self, jobs: tuple[CachedJob[Any], ...]) -> None:
        with self._lock:
            if self._is_stopping:
                raise Interrupted
            self.jobs = jobs
        self._on_progress()

    def interrupt(self) -> None:
        """End the current call of `work`: at once inside a job that allows it, and otherwise at the next job."""
        with self._lock:
            self._is_stopping = True
        self._strike()

    def _strike(self) -> None:
        """Until the job has ended, since a finalizer that happens to run next swallows the exception."""
        with self._lock:
            thread = self._thread
            if not (self._is_stopping and self.jobs and thread and thread.ident):
                return
            is_due = self.jobs[-1].kind.interruptible and time.monotonic() > self._struck_at + _UNWINDING_SECONDS
            if is_due and raise_in(thread.ident, Interrupted):
                self._struck_at = time.monotonic()
        retry = threading.Timer(0.02, self._strike)
        retry.daemon = True
        with contextlib.suppress(RuntimeError):  # The interpreter is ending.
            retry.start()
