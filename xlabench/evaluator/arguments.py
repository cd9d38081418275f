"""From what a user passes to a value for each parameter."""

import numbers
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from xlabench.core import EvaluationError, ShapeError, Value
from xlabench.core.literal import conform
from xlabench.ir import Module


def for_each_device(arguments: Sequence[Any], count: int) -> list[Sequence[Any]]:
    if count == 1:
        return [arguments]
    for number, argument in enumerate(arguments):
        if not hasattr(argument, "__len__") or getattr(argument, "ndim", 1) == 0 or len(argument) != count:
            raise EvaluationError(f"argument {number} must be a list with a value for each of {count} devices")
    return [[argument[device] for argument in arguments] for device in range(count)]


def bind_arguments(module: Module, arguments: Sequence[Any]) -> list[Value]:
    """A user's arguments as values of the parameters' shapes."""
    parameters, arguments = module.entry_body.parameters, flat_arguments(module, arguments)
    if len(arguments) != len(parameters):
        names = ", ".join(p.name for p in parameters[:8]) + ", ..." * (len(parameters) > 8)
        wanted = f"{len(parameters)} argument{'s' * (len(parameters) != 1)}"
        raise EvaluationError(f"{module.name}({names}) takes {wanted}, got {len(arguments)}")
    values = []
    for number, (argument, parameter) in enumerate(zip(arguments, parameters)):
        try:
            values.append(conform(argument, parameter.shape))
        except ShapeError as error:
            raise EvaluationError(f"argument {number} ({parameter.name}): {error}") from None
    return values


def flat_arguments(module: Module, arguments: Sequence[Any]) -> Sequence[Any]:
    """The arguments, or the leaves of their pytrees where those are what the module takes, as after `xb.from_jax`."""
    parameters = module.entry_body.parameters
    are_arrays = len(arguments) == len(parameters) and all(hasattr(argument, "shape") for argument in arguments)
    if are_arrays or any(parameter.shape.is_tuple for parameter in parameters):
        return arguments
    leaves: list[Any] = []
    pending = list(arguments)[::-1]
    while pending and len(leaves) <= len(parameters):
        tree = pending.pop()
        # A list of numbers is one array where the parameter is not a scalar.
        is_array = len(leaves) < len(parameters) and parameters[len(leaves)].shape.rank and _holds_numbers(tree)
        if is_array or (children := _children(tree)) is None:
            leaves.append(tree)
        else:
            pending += children[::-1]
    return leaves if len(leaves) == len(parameters) and not pending else arguments


def _holds_numbers(tree: Any) -> bool:
    while isinstance(tree, list | tuple) and tree:
        tree = tree[0]
    return isinstance(tree, numbers.Number)


def _children(tree: Any) -> list[Any] | None:
    """A node's children in JAX's order, or None for a leaf. Only jax knows the classes that were registered with it."""
    if jax := sys.modules.get("jax"):
        children = jax.tree.leaves(tree, is_leaf=lambda node: node is not tree)
        return None if len(children) == 1 and children[0] is tree else list(children)
    if isinstance(tree, Mapping):
        return [tree[key] for key in sorted(tree)]
    return [] if tree is None else list(tree) if isinstance(tree, list | tuple) else None
