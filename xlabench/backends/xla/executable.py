"""XLA's executables: one that runs in the worker, and one for a card that is not there."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from xlabench.backends.executable import Executable
from xlabench.backends.gpu.cards import Card
from xlabench.backends.options import CompileOptions
from xlabench.backends.timing import Profile, Roofline, Timing, check_seconds
from xlabench.backends.xla import callbacks
from xlabench.backends.xla.compiled import XlaResult
from xlabench.backends.xla.estimates import XlaEstimate, estimate_on
from xlabench.backends.xla.folder import DumpFolder
from xlabench.backends.xla.profiles import profile_of, roofline_of
from xlabench.core import Array, Error, Literal, Shape, Value
from xlabench.core.nesting import leaves, nest
from xlabench.evaluator import Run, execute
from xlabench.interop.export import check_has_values
from xlabench.interop.server.messages import Port
from xlabench.ir import Body, Instruction, Module, Node
from xlabench.ops import RunOptions
from xlabench.ops.numeric import zeros
from xlabench.ops.options import RunKeywords


class XlaExecutable(Executable):
    """A module that XLA has compiled. `.module` is what it made, and `.dump` the steps that led there."""

    def __init__(
        self,
        source: Module,
        result: XlaResult,
        options: CompileOptions,
        defaults: RunOptions,
        calls: Sequence[Instruction],
        card: Card | None,
    ) -> None:
        super().__init__(result.module, options, defaults)
        self.backend, self.card = "xla-gpu" if card else "xla-cpu", card
        self.input, self.result, self._calls = source, result, calls
        self.stages, self.assign_buffers = result.stages, lambda: result.memory

    @property
    def dump(self) -> DumpFolder:
        """As `xb.load_dump` gives. The first use compiles again, to write it."""
        return self.result.dump

    @property
    def sources(self) -> Mapping[str, str]:
        paths = {each.name: each.path for each in self.module.instructions}
        texts = {path.rpartition("/")[2]: text for path, text in self.dump.sources.items()}
        return {paths[name]: text for name, text in texts.items() if name in paths}

    @cached_property
    def _interface(self) -> Module:
        """Only the input's parameters: XLA may run ops that we cannot, and has flattened any tuples."""
        entry, empty = self.input.entry_body, Node("nothing.0", "tuple", Shape.tuple_of(()))
        bodies = {entry.name: Body(entry.name, (*entry.parameters, empty), empty.name)}
        return replace(self.input, bodies=bodies, stated_signature=None)

    def _flat(self, run: Run) -> Run:
        """The same run, of XLA's module."""
        if run.options.device_count == 1:
            return Run(self.module, tuple(leaves(run.arguments)), run.options)
        by_device = (leaves(each) for each in zip(*run.arguments))
        return Run(self.module, tuple(map(list, zip(*by_device))), run.options)

    def _call(self, arguments: Sequence[Any], options: RunOptions, given_up: frozenset[int]) -> Literal:
        result = self._execute(self._flat(Run.of(self._interface, arguments, options)))
        wanted, tree = self.input.signature.result, self._result_tree
        if options.device_count > 1:
            wanted, tree = Shape.tuple_of([wanted] * options.device_count), None
        shape = _renested(wanted, iter(result.shape.arrays))
        return result if shape == result.shape else Literal(shape, nest(shape, iter(result.leaves())), tree)

    def _execute(self, run: Run) -> Literal:
        results, shape = self._in_worker("run", run, self._arrays(run)), self.module.signature.result
        shapes = shape.arrays
        devices = zip(*results) if results else [()] * run.device_options.device_count
        return run.result([nest(shape, map(_value, arrays, shapes)) for arrays in devices])

    def _arrays(self, run: Run) -> list[list[Array]]:
        ports, shapes = self.result.compilation.program["parameters"], self.module.signature.parameters
        by_port = zip(zip(*run.device_arguments), ports, shapes)
        return [[_as_stored(array, port, shape) for array in arrays] for arrays, port, shape in by_port]

    def _in_worker(self, function: str, run: Run, *arguments: Any) -> Any:
        check_has_values(self.input)
        if run.options.max_loop_iterations is not None:
            raise Error("XLA cannot limit a loop's iterations; leave max_loop_iterations out, and interrupt if need be")
        own = self.input.function.callbacks if self.input.function else {}
        answer = functools.partial(callbacks.answer, self._calls, {**own, **run.options.custom_calls})
        return self.result.compilation.call(function, *arguments, answer=answer)

    def _measurer(self, run: Run) -> Callable[[str, float | None], Any]:
        """Calls one of the worker's timings, which needs the arguments only once."""
        name, flat = uuid.uuid4().hex, self._flat(run)

        def measure(function: str, seconds: float | None) -> Any:
            while (result := self._in_worker(function, flat, name, seconds)) is None:
                self._in_worker("hold", flat, name, self._arrays(flat))
            return result

        return measure

    def timer(self, run: Run) -> Callable[[], float]:
        measure = self._measurer(run)
        return lambda: measure("time_calls", None)[0]

    def profile(self, *arguments: Any, seconds: float = 0.3, **options: Unpack[RunKeywords]) -> Profile:
        check_seconds(seconds)
        measure = self._measurer(self.run_of(arguments, options))
        measure("time_calls", None)
        total = Timing(tuple(measure("time_calls", seconds / 2)))
        return profile_of(self.module, measure("trace_calls", seconds / 2), self.backend, self._roofline(), total)

    def _roofline(self) -> Roofline:
        if self.card:
            return roofline_of(self.card)
        from xlabench.backends.cpu.host import available_threads
        from xlabench.backends.cpu.runtime.roofline import measure_roofline  # It loads LLVM.
        from xlabench.backends.cpu.runtime.threads import thread_pool

        return measure_roofline(thread_pool(available_threads()))


class DescribedExecutable(XlaExecutable):
    """For a card that is not there. Its values are the evaluator's for XLA's module, and its profile an estimate."""

    card: Card
    is_timed = False

    def _execute(self, run: Run) -> Literal:
        return execute(Run.of(run.module, run.arguments, run.options))

    def timer(self, run: Run) -> Callable[[], float]:
        raise Error(f"this machine has no {self.card.name} to time; .profile() gives an estimate")

    def profile(self, *arguments: Any, seconds: float = 0.3, **options: Unpack[RunKeywords]) -> XlaEstimate:  # type: ignore[override]
        """An estimate is no `Profile`, so that nothing can take it for a measurement."""
        return estimate_on(self.module, self.card)


def _as_stored(array: Array, port: Port, shape: Shape) -> Array:
    """XLA reads an argument's bytes in its parameter's layout, and takes an empty array for a token."""
    if not shape.is_array:
        return np.zeros(0, bool)
    return np.transpose(array, port["layout"][::-1]).reshape(array.shape) if "layout" in port else array


def _value(array: Array, shape: Shape) -> Value:
    return array if shape.is_array else zeros(shape)


def _renested(structure: Shape, arrays: Iterator[Shape]) -> Shape:
    if structure.is_tuple:
        return Shape.tuple_of([_renested(each, arrays) for each in structure.elements])
    return next(arrays)
