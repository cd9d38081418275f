"""Everything that the workbench counts, runs and times, each as a task that is remembered."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from xlabench import backends
from xlabench.analysis.cost import Cost, cost
from xlabench.analysis.diff import Diff, diff
from xlabench.backends import gpu
from xlabench.backends.executable import Executable
from xlabench.backends.gpu.nvrtc import Resources
from xlabench.backends.memory_report import Memory
from xlabench.backends.timing import Profile
from xlabench.core import Array, Error, Literal, Value
from xlabench.evaluator import bind_arguments, execute
from xlabench.evaluator.distance import Distance, distance
from xlabench.evaluator.inputs import random_arguments
from xlabench.evaluator.interpreter import Frame
from xlabench.evaluator.preflight import check_fits, check_runnable
from xlabench.ir import Instruction, Module, Node
from xlabench.ops import RunOptions
from xlabench.ops.numeric import owned
from xlabench.widgets.tasks import Kind, Store, Task

T = TypeVar("T")

_PLAN, _COST, _DIFF, _CHECK = Kind(24), Kind(8), Kind(12), Kind(8)
_ESTIMATE, _RESOURCES = Kind(8), Kind(8, interruptible=False)
_PROFILE, _ERROR, _ERRORS = Kind(16), Kind(16), Kind(4)
_EXECUTABLE = Kind(4, interruptible=False, is_bulky=True)
_ARGUMENTS, _REFERENCE, _REFERENCE_SAMPLES, _RESULT, _VALUE = (Kind(n, is_bulky=True) for n in (1, 1, 1, 2, 3))

_SAMPLE_SIZE = 2048
_HEAVY_FLOPS, _HEAVY_BYTES = 3e11, 2 << 30


class Experiments:
    """`undisturbed` calls a timing again if the workbench was drawn meanwhile."""

    def __init__(
        self,
        original: Module,
        arguments: Sequence[Any],
        options: Mapping[str, Any],
        store: Store,
        undisturbed: Callable[[Callable[[], Profile]], Profile],
    ) -> None:
        self.original, self._options, self._store, self._undisturbed = original, options, store, undisturbed
        self._run_options = RunOptions.of(**options)
        if arguments and self._run_options.device_count == 1:
            # Copies, so that a later change to the user's arrays cannot make remembered results false.
            arguments = [owned(value) for value in bind_arguments(original, arguments)]
        self._given = tuple(arguments)

    def plan(self, module: Module, target: str) -> Task[Memory]:
        return Task(_PLAN, (module, target), "Planning memory", lambda: backends.memory(module, target))

    def cost(self, module: Module) -> Task[Cost]:
        return Task(_COST, module, "Counting FLOPs", lambda: cost(module))

    def diff(self, before: Module, after: Module) -> Task[Diff]:
        return Task(_DIFF, (before, after), "Comparing", lambda: diff(before, after))

    def why_no_gpu(self) -> Task[str | None]:
        return Task(_CHECK, "gpu", "Looking for a GPU", gpu.why_no_gpu)

    def estimate(self, module: Module, card: str) -> Task[gpu.Report]:
        return Task(_ESTIMATE, (module, card), "Generating CUDA", lambda: gpu.estimate(module, card))

    def resources(self, report: gpu.Report) -> Task[Mapping[str, Resources] | None]:
        return Task(_RESOURCES, (report.module, report.card), "Compiling with NVRTC", report.resources)

    def is_heavy(self) -> Task[bool]:
        """Whether a run is so large that the user should ask for it. It fails where none is possible."""

        def check() -> bool:
            module = self.original
            check_runnable(module)
            size = sum(shape.byte_size for shape in (*module.signature.parameters, module.signature.result))
            check_fits(2 * size, f"running {module.name}")
            return size > _HEAVY_BYTES or self._store.get(self.cost(module)).flops > _HEAVY_FLOPS

        return Task(_CHECK, "run", "Checking that it can run", check)

    def arguments(self) -> Task[Sequence[Any]]:
        def make() -> Sequence[Any]:
            self._store.get(self.is_heavy())
            return self._given or random_arguments(self.original, self._run_options.seed)

        return Task(_ARGUMENTS, None, "Making arguments", make)

    def executable(self, module: Module, backend: str) -> Task[Executable]:
        def build() -> Executable:
            return backends.compile(module, backend=backend, passes=[], **self._options)

        return Task(_EXECUTABLE, (module, backend), "Compiling", build)

    def result(self, module: Module, backend: str) -> Task[Literal]:
        def run() -> Literal:
            arguments = self._store.get(self.arguments())
            return self._store.get(self.executable(module, backend))(*arguments)

        return Task(_RESULT, (module, backend), f"Running on the {backend}", run)

    def profile(self, module: Module, backend: str) -> Task[Profile]:
        def time() -> Profile:
            self._store.get(self.result(module, backend))
            executable, arguments = self._store.get(self.executable(module, backend)), self._store.get(self.arguments())
            return self._undisturbed(lambda: executable.profile(*arguments))

        return Task(_PROFILE, (module, backend), "Timing", time)

    def reference(self) -> Task[Literal]:
        return Task(_REFERENCE, None, "Evaluating the original program", lambda: self._evaluate(self.original))

    def error(self, module: Module, backend: str) -> Task[Distance]:
        def measure() -> Distance:
            actual, reference = (self._store.get(task) for task in (self.result(module, backend), self.reference()))
            return distance(actual.leaves(), reference.leaves())

        return Task(_ERROR, (module, backend), "Measuring the error", measure)

    def value(self, instruction: Instruction) -> Task[Literal]:
        """An instruction's value in the evaluator: of those that a loop gives it, the first with a NaN or the last."""

        def find() -> Literal:
            if instruction.opcode == "parameter" and instruction.body is instruction.module.entry_body:
                return Literal.of(
                    self._store.get(self.arguments())[instruction.node.attrs["number"]], instruction.shape
                )
            found: list[Value] = []

            def keep(path: str, value: Value) -> None:
                if path == instruction.path and not (found and _has_nan(Literal(instruction.shape, found[0]))):
                    found[:] = [value]

            self._evaluate(instruction.module, keep)
            if not found:
                raise Error(f"{instruction.name} has no value: it did not run, or is part of a reducer or a comparator")
            return Literal(instruction.shape, found[0])

        return Task(_VALUE, (instruction.module, instruction.path), f"Evaluating {instruction.name}", find)

    def errors(self, module: Module) -> Task[dict[str, float]]:
        """The relative error of each instruction that still stands for one of the original's, on a sample."""

        def measure() -> dict[str, float]:
            label = "Sampling the original program"
            reference = self._store.get(Task(_REFERENCE_SAMPLES, None, label, lambda: self._samples(self.original)))
            return _errors(module, self._samples(module), self.original, reference)

        return Task(_ERRORS, module, "Measuring each instruction's error", measure)

    def _samples(self, module: Module) -> dict[str, Array]:
        samples = {}

        def keep(path: str, value: Value) -> None:
            if not isinstance(value, tuple) and (array := np.asarray(value)).size:
                samples[path] = array.flat[:: (array.size // _SAMPLE_SIZE) | 1]

        self._evaluate(module, keep)
        return samples

    def _evaluate(self, module: Module, see: Callable[[str, Value], None] | None = None) -> Literal:
        def observe(stack: Sequence[Frame], node: Node, operands: Sequence[Value], value: Value) -> Value:
            if see:
                see(f"{stack[-1].body.name}/{node.name}", value)
            return value

        return execute(module, self._store.get(self.arguments()), self._run_options, observe if see else None)


def _has_nan(literal: Literal) -> bool:
    return any(np.isnan(leaf).any() for leaf in literal.leaves())


def _errors(
    module: Module, samples: Mapping[str, Array], original: Module, reference: Mapping[str, Array]
) -> dict[str, float]:
    """An instruction stands for the nearest in value of those it came from that have its opcode and dimensions.

    A convert or a copy stands for what its operand does, and a fusion for what its root does.
    """
    originals: dict[str, list[Instruction]] = defaultdict(list)
    for was in (each for part in original.computations for each in part.instructions if each.path in reference):
        originals[was.path].append(was)
        originals[was.name].append(was)  # What moved into a fusion unchanged is known only by its name.
    errors: dict[str, float] = {}
    counterparts: dict[str, str] = {}
    for each in (each for part in module.computations for each in part.instructions if each.path in samples):
        keys = each.node.origin.originals if each.node.origin else [each.path if each.path in reference else each.name]
        alike = each.opcode, each.shape.dimensions
        paths = [was.path for key in keys for was in originals[key] if (was.opcode, was.shape.dimensions) == alike]
        if not paths and each.opcode in ("convert", "copy", "fusion"):
            source = each.called_computations[0].root if each.opcode == "fusion" else each.operands[0]
            paths = [counterparts[source.path]] if source.path in counterparts else []
        if paths:
            apart = [(distance([samples[each.path]], [reference[path]]).error, path) for path in paths]
            errors[each.path], counterparts[each.path] = min(apart)
    return errors
