"""What the computations of one module share while it is built, and how another module's join them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from xlabench.builder import trees
from xlabench.builder.location import mistake
from xlabench.ir import Body, Metadata, Module, Node, verify
from xlabench.ir.graph import Namer

_INHERITED_HEADER = ("replica_count", "num_partitions", "frontend_attributes")


@dataclass
class ModuleParts:
    name: str
    bodies: dict[str, Body] = field(default_factory=dict)
    namer: Namer = field(default_factory=Namer)
    header: dict[str, str] = field(default_factory=dict)
    callbacks: dict[str, Callable[..., Any]] = field(default_factory=dict)
    callees: dict[Module, str] = field(default_factory=dict)
    """The computation that stands for each module that has been called."""

    def declare(self, key: str, value: str) -> None:
        if self.header.setdefault(key, value) != value:
            raise mistake(f"one module cannot have both {key}={self.header[key]} and {key}={value}")

    def take_in(self, module: Module, name: str) -> Body:
        """Add what a module's entry calls, and give the entry under this name. All names become unique."""
        verify(module)
        if module.is_partitioned:
            raise mistake(f"{module.name} is what one of several devices runs; call it as it was before partitioning")
        for key, value in module.extras:
            if key in _INHERITED_HEADER:
                self.declare(key, value)
        for target, function in module.function.callbacks.items() if module.function else ():
            if self.callbacks.setdefault(target, function) is not function:
                raise mistake(f"{module.name} is the second module with host callbacks; trace them together in JAX")
        names = {old: name if old == module.entry_name else self.namer.fresh(old) for old in module.reachable}
        *callees, entry = (self._renamed(module.bodies[old], names, name) for old in module.reachable)
        self.bodies.update((body.name, body) for body in callees)
        return entry

    def _renamed(self, body: Body, callees: Mapping[str, str], function: str) -> Body:
        names = {node.name: self.namer.fresh(node.name) for node in body.nodes}

        def own_name(op_name: str) -> str:
            """A function of the caller's name would be taken for the caller, and lose the scopes around its call."""
            return op_name.replace(f"jit({self.name})", f"jit({function})")

        def moved(node: Node) -> Node:
            metadata = Metadata.of(own_name(node.metadata.op_name), node.metadata.stack)  # Without its frame tables.
            node = node.with_callees(callees.__getitem__).with_inputs(names)
            return node._replace(name=names[node.name], metadata=metadata, origin=None)

        return Body(callees[body.name], tuple(map(moved, body.nodes)), names[body.root], body.extras)


def bind(module: Module, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
    """A value for each of a module's parameters: from its function's arguments, or given one by one."""
    function, count = module.function, len(module.signature.parameters)
    is_flat = len(arguments) == count and not keywords and not (function and any(map(trees.children, arguments)))
    if is_flat:
        return list(arguments)
    names = list(function.arguments) if function else [each.name for each in module.entry_body.parameters]
    given = {**dict(zip(names, arguments)), **keywords}
    if len(arguments) + len(keywords) != len(names) or given.keys() != set(names):
        got = ", ".join([f"{len(arguments)} by position", *keywords])
        raise mistake(f"{module.name} takes ({', '.join(names)}), got {got}")
    if function is None:
        return [given[name] for name in names]
    flat = [leaf for name, tree in function.arguments.items() for leaf in tree.flatten(given[name], name)]
    return flat if function.kept is None else [flat[i] for i in function.kept]
