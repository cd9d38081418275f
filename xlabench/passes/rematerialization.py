"""What `jax.checkpoint` around a scope would do."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from xlabench.core import Error, did_you_mean
from xlabench.ir import Computation, Editor, Metadata, Module, ModuleEditor, Node
from xlabench.ir.graph import post_order
from xlabench.ops import Trait
from xlabench.passes.base import Pass
from xlabench.passes.call_inliner import CallInliner
from xlabench.passes.scans import ScanPair, scan_pairs
from xlabench.passes.tuple_simplifier import TupleSimplifier
from xlabench.passes.while_simplifier import drop_unused_state


@dataclass(frozen=True)
class Rematerialization(Pass):
    """Computes each of some scopes again in the backward pass, as `jax.checkpoint` does, so that only its inputs are
    kept. `scopes` are names or patterns such as `layer_*/mlp`, and by default the model's outermost parts."""

    scopes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self._store_names("scopes")

    def __call__(self, module: Module) -> Module:
        inlined = flattened(module)
        result = super().__call__(inlined)
        return module if result is inlined else result

    def run(self, edit: ModuleEditor) -> None:
        levels = differentiated_scopes(edit.module)
        known = [scope for level in levels for scope in level]
        chosen = [] if self.scopes else next((level for level in levels if len(level) > 1), known[:1])
        for pattern in self.scopes:
            if not (found := [scope for scope in known if scope == pattern or _matches(scope, pattern)]):
                raise Error(f"no scope {pattern!r} has a forward and a backward pass{did_you_mean(pattern, known)}")
            chosen += found
        contexts, scopes = edit.module.contexts, dict.fromkeys(chosen)
        for name in _loop_bodies_and_entry(edit.module):
            editor = edit.edit(name)
            for pair in scan_pairs(editor, contexts[name]):
                if scopes.keys().isdisjoint(prefixes(pair.context.scope)):  # Else the whole loop is recomputed.
                    _recompute_in_scan(pair, scopes, contexts[name])
            members = _members(editor, scopes, contexts[name])
            for scope in scopes:
                _recompute(editor, scope, members[scope, "forward"], members[scope, "backward"])
            edit.commit(name)


def flattened(module: Module) -> Module:
    """With no calls, and none of the tuples that they leave, between a value and its users."""
    return TupleSimplifier()(CallInliner()(module))


def _loop_bodies_and_entry(module: Module) -> list[str]:
    bodies = {node.attrs["body"] for node in module.nodes if node.opcode == "while"}
    return [name for name in module.reachable if name in bodies or name == module.entry_name]


def _members(nodes: Iterable[Node], scopes: Collection[str], context: Metadata) -> dict[tuple[str, str], set[str]]:
    """The instructions of each scope and phase."""
    members = defaultdict[tuple[str, str], set[str]](set)
    for node in nodes:
        metadata = node.metadata.within(context)
        if scope := next((each for each in prefixes(metadata.scope) if each in scopes), None):
            members[scope, metadata.phase].add(node.name)
    return members


def _matches(scope: str, pattern: str) -> bool:
    return scope.count("/") == pattern.count("/") and fnmatchcase(scope, pattern)


def prefixes(scope: str) -> list[str]:
    """The outermost first."""
    parts = scope.split("/") if scope else []
    return ["/".join(parts[: depth + 1]) for depth in range(len(parts))]


def differentiated_scopes(module: Module) -> list[list[str]]:
    """For each depth, the scopes that have both passes. The module must be `flattened`."""
    phases: dict[str, set[str]] = {}
    for name in _loop_bodies_and_entry(module):
        for each in Computation(module, module.bodies[name]).instructions:
            for scope in prefixes(each.scope) if each.opcode != "parameter" else ():
                phases.setdefault(scope, set()).add(each.phase)
    scopes = [scope for scope, seen in phases.items() if seen == {"forward", "backward"}]
    depths = sorted({scope.count("/") for scope in scopes})
    return [[scope for scope in scopes if scope.count("/") == depth] for depth in depths]


def _recompute_in_scan(pair: ScanPair, scopes: Collection[str], context: Metadata) -> None:
    """Each scope's forward pass moves into the backward loop, and the stacks that only it read go."""
    writer, editor = pair.forward.edit("body"), pair.backward.edit("body")
    forward = _members(pair.source.nodes, scopes, pair.context)
    backward = _members(editor, scopes, pair.backward.node.metadata.within(context))
    for scope in scopes:
        within = {name for name in forward[scope, "forward"] if _can_repeat(writer, writer[name])}
        # A tuple cannot be stacked, so the elements of one that is not repeated are.
        within -= {name for name in within if any(writer[x].shape.is_tuple for x in {*writer[name].operands} - within)}
        users = backward[scope, "backward"]
        reads = {value: read for value, read in pair.residuals.items() if users.intersection(editor.users(read))}
        copies = pair.repeat([value for value in reads if value in within], within)
        for value in reads.keys() & copies.keys():
            for user in users.intersection(editor.users(reads[value])):
                editor.replace_operand(user, reads[value], copies[value])
        _recompute(editor, scope, copies.values(), users)
    editor.remove_dead(list(pair.residuals.values()))
    drop_unused_state(pair.backward)
    drop_unused_state(pair.forward)


def _recompute(editor: Editor, scope: str, forward: Collection[str], backward: Collection[str]) -> None:
    """A barrier on the scope's inputs and cotangents keeps the copy from merging with the original or running early."""
    forward = {name for name in forward if name in editor and _can_repeat(editor, editor[name])}
    users = [node.name for node in editor if node.name in backward]
    read = list(dict.fromkeys(name for user in users for name in editor[user].operands if name not in backward))
    residuals = [name for name in read if name in forward]
    copied = post_order(residuals, lambda name: [each for each in editor[name].operands if each in forward])
    inputs = [name for each in copied for name in editor[each].operands if name not in forward]
    later = set(post_order([name for user in users for name in editor.users(user)], editor.users))
    cotangents = [name for name in read if editor[name].metadata.phase == "backward" and name not in later]
    held = [editor[name] for name in dict.fromkeys(inputs + cotangents) if not _is_generated(editor, editor[name])]
    if not copied or not held:
        return
    first, note = editor[users[0]], f"recomputes {scope} for the backward pass"
    barrier = editor.add("opt-barrier", [editor.add("tuple", held, parents=[first])], parents=[first], note=note)
    names = {node.name: editor.element(barrier, index, first).name for index, node in enumerate(held)}
    for node in map(editor.__getitem__, copied):
        moved = node._replace(operands=tuple(names.get(name, name) for name in node.operands), metadata=_again(node))
        names[node.name] = editor.update(editor.adopt(moved, at=first).name, note=note).name
    for user in users:
        editor.update(user, operands=tuple(names.get(name, name) for name in editor[user].operands))
    editor.remove_dead(residuals)


def _can_repeat(editor: Editor, node: Node) -> bool:
    return not (node.has(Trait.GIVEN) or editor.has_control_edges(node) or editor.owner.has_side_effect(node))


def _is_generated(editor: Editor, node: Node) -> bool:
    while node.has(Trait.GENERATED) and node.operands:
        node = editor[node.operands[0]]
    return node.has(Trait.GENERATED)


def _again(node: Node) -> Metadata:
    """Named as JAX names what it recomputes."""
    outer, _, primitive = node.metadata.op_name.rpartition("/")
    renamed = Metadata.of(f"{outer}/rematted_computation/{primitive}", node.metadata.stack)
    return replace(renamed, text="{" + " ".join([renamed.text[1:-1], *node.metadata.frame]) + "}")
