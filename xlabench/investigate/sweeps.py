"""Trying every combination of some pipelines, layouts, types, shardings and meshes."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Unpack

from xlabench.backends.api import compile, compile_options
from xlabench.backends.options import CompileKeywords, as_list, split_keywords
from xlabench.backends.registry import DEFAULT, XLA, find_backend
from xlabench.backends.timing import Timing, check_seconds
from xlabench.backends.units import bytes_text, error_text, seconds_text, text_table
from xlabench.core import ElementType, Error, Literal
from xlabench.core.errors import failure_text
from xlabench.evaluator import Run, execute, run_options
from xlabench.investigate.clock import machine_lock, timed
from xlabench.investigate.finding import Finding, WorkbenchCall, seeded_run
from xlabench.investigate.progress import Progress, progress_bar
from xlabench.investigate.tolerance import relative_error
from xlabench.investigate.traffic import communication
from xlabench.ir import Instruction, Module
from xlabench.passes import LowerPrecision
from xlabench.spmd import partition_count, with_shardings

_SAME_TIME, _SAME_PEAK = 1.03, 1.01
_SAME_ERROR = 1e-6
"""Times and peaks within those factors, and errors within this distance, decide no trade-off."""


@dataclass(frozen=True, eq=False, repr=False)
class Point(Finding):
    """One combination, with what was measured or the reason that nothing was."""

    run: Run
    backend: str
    passes: Any
    layouts: Mapping[Any, Any]
    dtype: str
    labels: Mapping[str, str]
    """What to call its choice on each axis that was swept."""
    shardings: Mapping[Any, Any] | None = None
    mesh: Any = None
    keywords: Mapping[str, Any] = field(default_factory=dict)
    """Its backend's, such as `card`."""
    error: float | None = None
    """The relative L2 error against the evaluator's result for the module as given. None if it was not run."""
    time: Timing | None = None
    is_estimate: bool = False
    """Whether its time is a model's, for devices that are not there."""
    peak_bytes: int | None = None
    sent_bytes: int | None = None
    """Of a sharded module. These and the peak are for each device."""
    interval: tuple[float, float] | None = None
    """When it was timed, in seconds by its machine's clock."""
    problem: str | None = None

    @property
    def was_tried(self) -> bool:
        """False if the sweep was interrupted before its turn."""
        return self.problem is not None or self.time is not None

    @property
    def is_sharded(self) -> bool:
        return self.shardings is not None or self.mesh is not None or partition_count(self.run.module) > 1

    @property
    def label(self) -> str:
        return ", ".join(self.labels.values()) or "default"

    @property
    def module(self) -> Module:
        """In its type and with its layouts and shardings, before its passes."""
        module = self.run.module.with_layouts(self.layouts) if self.layouts else self.run.module
        if self.shardings or self.mesh is not None:
            module = with_shardings(module, self.shardings, mesh=self.mesh)
        return module if ElementType.of(self.dtype) is ElementType.F32 else LowerPrecision(self.dtype)(module)

    @property
    def figures(self) -> tuple[float, float, int] | None:
        """Error, median seconds and peak bytes, unless it has none. What was not run counts as having no error."""
        if self.time is None or self.peak_bytes is None:
            return None
        return self.error or 0, self.time.median, self.peak_bytes

    @property
    def texts(self) -> dict[str, str]:
        """Each figure that it has, under its heading."""
        texts = {} if self.error is None else {"error": error_text(self.error)}
        if self.time and self.is_estimate:
            texts["estimated time"] = seconds_text(self.time.median)
        elif self.time:
            texts["time"] = repr(self.time)
        if self.peak_bytes is not None:
            texts["peak of a device" if self.is_sharded else "peak memory"] = bytes_text(self.peak_bytes)
        return texts if self.sent_bytes is None else texts | {"sent by a device": bytes_text(self.sent_bytes)}

    def beats(self, other: Point) -> bool:
        """Whether it is better in error, time or memory, and worse in none."""
        if not (ours := self.figures) or not (theirs := other.figures):
            return False
        (error, time, peak), (their_error, their_time, their_peak) = ours, theirs
        if error > their_error + _SAME_ERROR or time > their_time or peak > their_peak * _SAME_PEAK:
            return False
        return error + _SAME_ERROR < their_error or time * _SAME_TIME < their_time or peak * _SAME_PEAK < their_peak

    def workbench(self) -> WorkbenchCall:
        passes = {} if self.passes is None else {"passes": self.passes}
        return WorkbenchCall.of(self.run.on(self.module), backend=self.backend, tab="timings", **passes)

    def __repr__(self) -> str:
        if not self.figures:
            return f"{self.label}: failed: {self.problem}" if self.problem else f"{self.label}: not tried"
        return f"{self.label}: " + ", ".join(f"{name} {text}" for name, text in self.texts.items())


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Finding):
    """The points of a grid, in its order."""

    run: Run
    points: tuple[Point, ...]

    @cached_property
    def best(self) -> tuple[Point, ...]:
        """The trade-offs: the points with a finite error that no other beats, fastest first."""
        usable = [(f[1], point) for point in self.points if (f := point.figures) and math.isfinite(f[0])]
        usable.sort(key=lambda pair: pair[0])
        return tuple(point for _, point in usable if not any(other.beats(point) for _, other in usable))

    @property
    def failed(self) -> tuple[Point, ...]:
        return tuple(point for point in self.points if point.problem)

    @cached_property
    def headings(self) -> list[str]:
        return list(dict.fromkeys(name for point in self.points for name in point.texts))

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The table as plain values, as `pandas.DataFrame` takes it."""
        rows = []
        for p in self.points:
            figures = {"error": p.error, "seconds": p.time and p.time.median, "peak_bytes": p.peak_bytes}
            figures |= {"sent_bytes": p.sent_bytes} if p.is_sharded else {}
            figures |= {"is_estimate": p.is_estimate} if "estimated time" in self.headings else {}
            rows.append({**p.labels, **figures, "best": p in self.best, "problem": p.problem})
        return rows

    def workbench(self) -> WorkbenchCall:
        """At the fastest of the best points."""
        return self.best[0].workbench() if self.best else WorkbenchCall.of(self.run)

    def __repr__(self) -> str:
        rows = []
        for point in self.points:
            remark = (point.problem or "").partition("\n")[0] if point.was_tried else "not tried"
            figures = (point.texts.get(name, "") for name in self.headings)
            rows.append(("*" if point in self.best else "", *point.labels.values(), *figures, remark))
        table = text_table(("", *self.points[0].labels, *self.headings, ""), rows, 200)
        return f"{self.run.module.name}: {len(self.points)} points; * marks the best trade-offs\n{table}"


def sweep(
    module: Module,
    *arguments: Any,
    passes: Iterable[Any] | Mapping[str, Any] | None = None,
    layouts: Iterable[Mapping[Any, Any] | None] | Mapping[Any, Iterable[Any]] | None = None,
    dtypes: Iterable[Any] | None = None,
    shardings: Iterable[Mapping[Any, Any] | None] | Mapping[Any, Any] | None = None,
    meshes: Iterable[Any] | None = None,
    executor: Executor | None = None,
    backend: str = DEFAULT,
    seconds: float = 0.2,
    progress: Progress | None = None,
    **options: Unpack[CompileKeywords],
) -> Sweep:
    """Measure error, time and memory for every combination of some pipelines, layouts, types, shardings and meshes.

    A sharded module, or a card that is not there, gets an estimated time, and is run only if arguments are given.

    Args:
        module: The program.
        *arguments: By default, seeded random ones.
        passes: Pipelines, None being the default one, or a dict from labels to them.
        layouts: Dicts for `with_layouts`, or a dict from each name to the layouts to try.
        dtypes: "f32" and narrower types.
        shardings: Dicts for `with_shardings`, a dict from labels to them, or one from each name to the specs to try.
        meshes: Meshes for `with_shardings`, such as `[(8, 1), (4, 2)]`.
        executor: Where the points run, if not in this process.
        backend: As for `compile`.
        seconds: About how long to time each point for.
        progress: Called with the points done and their total, in place of the progress line.
        **options: As for `compile`. A sharded module's estimate is for the `card`, by default an H100.

    Returns:
        The `.points`, with the `.best` trade-offs among them, and the table as `.rows`.

    Example:
        >>> module = xb.computation("f32[64]")(lambda x: x * x + x)
        >>> len(xb.sweep(module, dtypes=["f32", "bf16"], seconds=0.01, progress=lambda *_: None).points)
        2
    """
    if executor is not None and not isinstance(executor, Executor):
        raise Error("executor must be a concurrent.futures.Executor; a Dask client gives one with .get_executor()")
    if progress is not None and not callable(progress):
        raise Error(f"progress is a function of the points done and their total, not {progress!r}")
    check_seconds(seconds)
    running, keywords = split_keywords(options)
    run = Run(module, (), run_options(module, running))
    axes = {"passes": _pipelines(passes), "layouts": _layout_choices(layouts), "dtype": _types(dtypes)}
    axes |= {"shardings": _sharding_choices(shardings), "mesh": _meshes(meshes)}
    swept = [name for name, given in zip(axes, (passes, layouts, dtypes, shardings, meshes)) if given is not None]
    is_sharded = shardings is not None or meshes is not None or partition_count(module) > 1
    chosen = find_backend(backend)
    compile_options(module, chosen, {key: each for key, each in keywords.items() if key != "card" or not is_sharded})
    is_run = bool(arguments) or not (is_sharded or chosen.why_not_timed())
    run = seeded_run(module, arguments, running) if is_run else run
    points = []
    for choice in itertools.product(*axes.values()):
        labels = {name: label for name, (label, _) in zip(axes, choice) if name in swept}
        values = {name: value for name, (_, value) in zip(axes, choice)}
        points.append(Point(run, backend, labels=labels, keywords=keywords, **values))
    if not points:
        raise Error(f"there is nothing to try: {next(name for name in axes if not axes[name])} is empty")
    outcomes: dict[int, dict[str, Any]] = {}
    reference = execute(run) if is_run else None
    work = _outcomes(points, reference, seconds, executor)
    line = contextlib.nullcontext(progress) if progress else progress_bar(f"Sweeping {module.name}")
    with line as report, contextlib.closing(work), contextlib.suppress(KeyboardInterrupt):
        report(0, len(points))
        for number, outcome in work:
            outcomes[number] = outcome
            report(len(outcomes), len(points))
    return Sweep(run, tuple(replace(p, **outcomes.get(i, {})) for i, p in enumerate(points)))


def _outcomes(
    points: Sequence[Point], reference: Literal | None, seconds: float, executor: Executor | None
) -> Generator[tuple[int, dict[str, Any]], None, None]:
    if executor is None:
        yield from enumerate(_measure(point, reference, seconds) for point in points)
        return
    futures = {}
    try:
        for number, point in enumerate(points):
            try:
                futures[executor.submit(_measure, point, reference, seconds)] = number
            except Exception as error:
                yield number, _failure(error)
        for future in as_completed(futures):
            try:
                outcome = future.result()
            except Exception as error:
                outcome = _failure(error)
            yield futures[future], outcome
    finally:
        for future in futures:
            future.cancel()


def _measure(point: Point, reference: Literal | None, seconds: float) -> dict[str, Any]:
    """The fields of a point that measuring fills in. Without a reference, nothing is run."""
    run, backend, fields = point.run, find_backend(point.backend), dict[str, Any]()
    try:
        with machine_lock(alone=False):
            module, keywords = point.module, {k: each for k, each in point.keywords.items() if k in backend.keywords}
            options = compile_options(module, backend, {"passes": point.passes, **keywords})
            if reference is None:
                fields["peak_bytes"] = backend.memory(module, options).peak_bytes
            else:
                executable = backend.compile(module, options, run.options)
                fields["error"] = relative_error(executable(*run.arguments).value, reference.value)
                fields["peak_bytes"] = executable.memory.peak_bytes
            if point.is_sharded:
                by_xla = compile(module, backend.name, **keywords) if backend.has_own_passes else compile(module, XLA)
                sent = communication(by_xla, card=point.keywords.get("card"))
                return fields | _estimated(sent.seconds + sent.compute_seconds) | {"sent_bytes": sent.sent_bytes}
            if reference is None or not executable.is_timed or backend.why_not_timed():
                return fields | _estimated(backend.estimate(module, options).seconds)
        time, interval = timed(executable, run.arguments, seconds)
    except Exception as failure:
        return _failure(failure)
    return fields | {"time": time, "interval": interval}


def _estimated(seconds: float) -> dict[str, Any]:
    return {"time": Timing((seconds,)), "is_estimate": True}


def _failure(error: Exception) -> dict[str, Any]:
    return {"problem": failure_text(error)}


def _choices(given: Any, what: str) -> list[Any]:
    """None leaves the program as it is."""
    if given is not None and (isinstance(given, str | Mapping) or not isinstance(given, Iterable)):
        raise Error(f"{what} takes a list of choices, such as [{given!r}]")
    return as_list(given)


def _pipelines(passes: Any) -> list[tuple[str, Any]]:
    def label(steps: list[Any]) -> str:
        return " + ".join(str(getattr(step, "name", step)) for step in steps) or "no passes"

    choices = passes.values() if isinstance(passes, Mapping) else _choices(passes, "passes")
    pipelines = [None if each is None else as_list(each) for each in choices]
    labels = ["default" if each is None else label(each) for each in pipelines]
    return list(zip(map(str, passes) if isinstance(passes, Mapping) else labels, pipelines))


def _dicts(given: Any, what: str, example: str) -> list[dict[Any, Any]]:
    """From a list of them, or from the choices for each key."""
    if isinstance(given, Mapping):
        options = [_choices(each, f"{what}[{key!r}]") for key, each in given.items()]
        given = [dict(zip(given, chosen)) for chosen in itertools.product(*options)]
    for each in (dicts := [each or {} for each in _choices(given, what)]):
        if not isinstance(each, Mapping):
            raise Error(f"each of {what} is a dict such as {example}, not {each!r}")
    return [{key.path if isinstance(key, Instruction) else key: v for key, v in each.items()} for each in dicts]


def _labelled(choice: Mapping[Any, Any]) -> tuple[str, Any]:
    return " ".join(f"{key}={value}" for key, value in choice.items()) or "as given", choice


def _layout_choices(layouts: Any) -> list[tuple[str, Any]]:
    choices = _dicts(layouts, "layouts", "{'w': '{0,1}'}")
    return [_labelled({key: layout for key, layout in each.items() if layout is not None}) for each in choices]


def _sharding_choices(shardings: Any) -> list[tuple[str, Any]]:
    if shardings is None:
        return [("as given", None)]
    if isinstance(shardings, Mapping) and all(isinstance(each, Mapping | None) for each in shardings.values()):
        return [(str(label), each or {}) for label, each in shardings.items()]
    return list(map(_labelled, _dicts(shardings, "shardings", "{'w': P('data')}")))


def _meshes(meshes: Any) -> list[tuple[str, Any]]:
    def label(mesh: Any) -> str:
        sizes = getattr(mesh, "shape", mesh)
        if isinstance(sizes, tuple | list):
            return "×".join(map(str, sizes))
        return _labelled(sizes)[0] if isinstance(sizes, Mapping) else str(mesh or "as given")

    return [(label(each), each) for each in _choices(meshes, "meshes")]


def _types(dtypes: Any) -> list[tuple[str, Any]]:
    names = [str(ElementType.of(each or "f32")) for each in _choices(dtypes, "dtypes")]
    return list(zip(names, names))
