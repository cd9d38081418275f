"""A module with all that it needs to run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from xlabench.core import EvaluationError, Literal, Shape, Value
from xlabench.core.pytree import PyTree
from xlabench.evaluator import shards
from xlabench.evaluator.arguments import bind_arguments
from xlabench.evaluator.inputs import random_values, variances
from xlabench.evaluator.preflight import check_runnable
from xlabench.ir import Module
from xlabench.ir.module import check_module
from xlabench.ops import RunOptions
from xlabench.spmd import partition

_MOST_DEVICES = 1024


@dataclass(frozen=True, eq=False)
class Run:
    """A module, its arguments and its options, checked once where a public call begins."""

    module: Module
    arguments: tuple[Any, ...]
    """A value for each parameter, or with several devices in the options, a list of them. Of a module that says how
    it is partitioned, the whole arrays."""
    options: RunOptions

    @staticmethod
    def of(module: Module, arguments: Sequence[Any], options: RunOptions) -> Run:
        check_runnable(module)
        return Run(module, bound_arguments(module, arguments, options), options)

    @staticmethod
    def seeded(module: Module, arguments: Sequence[Any], options: RunOptions) -> Run:
        """As `of`, but without arguments it takes seeded random ones, which differ from device to device."""
        if arguments:
            return Run.of(module, arguments, options)
        check_runnable(module)
        _check_device_count(count := options.device_count)
        shapes = _argument_shapes(module, options)
        values = random_values(shapes * count, options.seed, module.name)
        each = [values[number :: len(shapes)] for number in range(len(shapes))]
        for number in variances(module):  # A negative one would fill the result with NaNs.
            each[number] = [np.abs(array, out=array) for array in each[number]]
        return Run(module, tuple(values if count == 1 else each), options)

    def on(self, module: Module) -> Run:
        """The same run of another form of the program."""
        return replace(self, module=module)

    def partitioned(self) -> Run:
        """Of a sharded module, the run of what each device runs."""
        return self.on(partition(self.module)) if self.options.partitions == 1 else self

    @property
    def is_sharded(self) -> bool:
        """Whether its arguments are whole arrays, of which each device takes a shard."""
        return self.options.device_count == 1 and self.module.is_partitioned

    @cached_property
    def device_options(self) -> RunOptions:
        """The options as each device sees them."""
        return replace(self.options, partitions=self.module.header.partitions) if self.is_sharded else self.options

    @cached_property
    def device_arguments(self) -> list[Sequence[Value]]:
        _check_device_count(count := self.device_options.device_count)
        if count == 1:
            return [self.arguments]
        lists: Sequence[Sequence[Value]] = self.arguments
        if self.is_sharded:
            lists = [shards.split(*pair, count) for pair in zip(self.arguments, self.module.entry_body.parameters)]
        return [[each[device] for each in lists] for device in range(count)]

    def result(self, values: Sequence[Value]) -> Literal:
        """What the user gets of each device's result."""
        module, root = self.module, self.module.entry.root.node
        shape, tree = module.signature.result, module.result_tree
        if len(values) == 1:
            return Literal(shape, values[0], tree)
        if self.is_sharded and root.sharding:
            return Literal(shards.global_shape(root), shards.join(values, root), tree)
        trees = tree and PyTree(tuple, tuple(range(len(values))), (tree,) * len(values))
        return Literal(Shape.tuple_of([shape] * len(values)), tuple(values), trees)


def run_options(module: Module, keywords: Mapping[str, Any]) -> RunOptions:
    """The options that a user's keywords give. The module's header says on how many devices, unless they do."""
    check_module(module)
    header, entry = module.header, module.entry_body
    takes_shards = not any(node.sharding for node in (*entry.parameters, entry[entry.root])) or header.replicas > 1
    partitions = header.partitions if module.is_partitioned and takes_shards else 1
    given = {name: value for name, value in keywords.items() if value is not None}
    return RunOptions(replicas=header.replicas, partitions=partitions).updated(given)


def bound_arguments(module: Module, arguments: Sequence[Any], options: RunOptions) -> tuple[Any, ...]:
    """A user's arguments in the form that a run holds them."""
    if (count := options.device_count) == 1:
        return tuple(bind_arguments(module, arguments, _argument_shapes(module, options)))
    _check_device_count(count)
    for number, argument in enumerate(arguments):
        value = argument.value if isinstance(argument, Literal) else argument
        if not (isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0) or len(value) != count:
            raise EvaluationError(f"argument {number} must be a list with a value for each of {count} devices")
    bound = [bind_arguments(module, [argument[device] for argument in arguments]) for device in range(count)]
    return tuple(map(list, zip(*bound)))


def _argument_shapes(module: Module, options: RunOptions) -> tuple[Shape, ...]:
    if module.is_partitioned and options.device_count == 1:
        return tuple(map(shards.global_shape, module.entry_body.parameters))
    return module.entry_body.program_shape.parameters


def _check_device_count(count: int) -> None:
    if count > _MOST_DEVICES:
        raise EvaluationError(f"at most {_MOST_DEVICES} devices can be simulated, not {count}")
