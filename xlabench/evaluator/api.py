"""Evaluating a whole module or computation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from xlabench.core import EvaluationError, Literal, Shape, Value
from xlabench.evaluator.arguments import bind_arguments, for_each_device
from xlabench.evaluator.devices import Network
from xlabench.evaluator.interpreter import Interpreter, Observer
from xlabench.evaluator.preflight import check_fits, check_runnable, evaluation_bytes
from xlabench.ir import Computation, Module
from xlabench.ops import RunOptions
from xlabench.ops.numeric import owned

_MOST_DEVICES = 1024


def evaluate(
    module: Module | Computation,
    *arguments: Any,
    max_loop_iterations: int | None = None,
    custom_calls: Mapping[str, Callable[..., Any]] | None = None,
    seed: int = 0,
    **options: Any,
) -> Literal:
    """Run a module, or one of its computations, by the reference semantics: each instruction rounds to its own type.

    `max_loop_iterations` limits each execution of each `while`. `custom_calls` gives `fn(instruction, *operands)` for
    custom-call targets, and `seed` fixes what `rng` draws. The other options are:

    - `infeed=`, `outfeed=`: a `queue.Queue`, deque or list for those ops to read and to write.
    - `replicas=`, `partitions=`: simulated devices. With more than one, each argument is a list with a value for
      each device, and the result is a tuple with an element for each.
    - `fast_path=False`: a plain sum instead of BLAS in `dot` and `convolution`.
    """
    chosen = RunOptions.of(max_loop_iterations=max_loop_iterations, custom_calls=custom_calls, seed=seed, **options)
    return execute(as_module(module), arguments, chosen)


def as_module(program: Module | Computation) -> Module:
    if not isinstance(program, Computation):
        return program
    if program.name == program.module.entry_name:
        return program.module
    return replace(program.module, name=program.name, entry_name=program.name, stated_signature=None, extras=())


def execute(module: Module, arguments: Sequence[Any], options: RunOptions, observer: Observer | None = None) -> Literal:
    """All of a run: the checks, the arguments, the devices and a result of its own. An observer watches device 0."""
    check_runnable(module)
    count, result = options.device_count, module.signature.result
    if count > _MOST_DEVICES:
        raise EvaluationError(f"at most {_MOST_DEVICES} devices can be simulated, not {count}")
    check_fits(count * evaluation_bytes(module), f"evaluating {module.name}")
    inputs = [bind_arguments(module, each) for each in for_each_device(arguments, count)]
    network = Network(count)

    def run(device: int) -> Value:
        interpreter = Interpreter(
            module, options, observer=None if device else observer, network=network, device=device
        )
        try:
            return owned(interpreter.run(inputs[device]))
        except RecursionError:
            raise EvaluationError(f"the computations of {module.name} call each other too deeply to run") from None

    if count == 1:
        return Literal(result, run(0))
    return Literal(Shape.tuple_of([result] * count), tuple(network.run(run)))
