"""Merges kernels into that of a dot: the widening of an operand, or the rest of an attention."""

import math

from xlabench.ir import Node
from xlabench.ops import Trait
from xlabench.passes.fusion import costs
from xlabench.passes.fusion.access import Access, reduced_size
from xlabench.passes.fusion.grouping import Group, Grouping
from xlabench.passes.fusion.siblings import inputs_of

_MOST_PROLOGUE_WEIGHT, _SMALLEST_WIDENED = 12, 1 << 14
_FEWEST_QUERIES, _FEWEST_KEYS, _WIDEST_HEAD = 16, 16, 256
_LOCAL = Trait.ELEMENTWISE | Trait.FREE_WHEN_FUSED


def merge_into_products(grouping: Grouping) -> None:
    merger, editor = _Merger(grouping), grouping.editor
    dots = [node for node in editor if node.opcode == "dot" and len(set(node.operands)) == 2]
    dots = [dot for dot in dots if not costs.obstacle(editor, dot, Trait.CONTRACTION)]
    if grouping.options.attention:
        for dot in dots:
            any(merger.merge_attention(dot, side) for side in (0, 1))
    for dot in dots:
        if dot.name not in merger.taken:
            merger.merge_prologue(dot)
    grouping.groups = [group for group in grouping.groups if group.members]


class _Merger:
    def __init__(self, grouping: Grouping) -> None:
        self.grouping, self.editor = grouping, grouping.editor
        self.taken: set[str] = set()
        self._writer = {node.name: group for group in grouping.groups for node in group.outputs}
        self._holders: dict[str, list[Group]] = {}
        for group in grouping.groups:
            for name in group.members:
                self._holders.setdefault(name, []).append(group)

    def _source(self, name: str, reader: Group) -> Group | None:
        """The kernel that gives a value and nothing else, if only one kernel reads that. A bitcast counts as one."""
        node, users = self.editor[name], self.editor.users(name)
        is_private = all(user in reader.members and len(self._holders.get(user, ())) <= 1 for user in users)
        if not is_private or name == self.editor.root or name in self.taken or self.editor.is_fixed(node):
            return None
        if name in self._writer:
            return self._writer[name] if len(self._writer[name].outputs) == 1 else None
        is_alone = node.opcode in ("bitcast", "dot") and not costs.obstacle(self.editor, node, Trait.CONTRACTION)
        return self._alone(node) if is_alone else None

    def _alone(self, node: Node) -> Group:
        position = self.grouping.position[node.name]
        return Group([node], position, Access(()), {node.name: node}, has_product=node.has(Trait.CONTRACTION))

    def _kernel_of(self, dot: Node) -> Group:
        return self._holders[dot.name][0] if dot.name in self._holders else self._alone(dot)

    def _merge(self, dot: Node, sources: list[Group]) -> Group:
        group = self._kernel_of(dot)
        if dot.name not in self._holders:
            self.grouping.groups.append(group)
            self._holders[dot.name], self._writer[dot.name] = [group], group
        for source in sources:
            group.members |= source.members
            group.computed_operands |= source.members.keys() & {dot.operands[0], dot.operands[1]}
            self.grouping.reasons.pop(source.root.name, None)
            self.taken.update(n.name for n in source.members.values() if n is source.root or n.has(Trait.CONTRACTION))
            source.members = {}
        self.taken.update(node.name for node in (dot, *group.outputs))
        return group

    def _scores(self, reader: Group, size: int, steps: int = 6) -> list[Group] | None:
        """The kernels from some dot up to this one, each of which only the next one reads."""
        for name in inputs_of(reader) if steps else ():
            source = self._source(name, reader) if self.editor[name].shape.size == size else None
            if source and source.has_product:
                return [source]
            if source and (chain := self._scores(source, size, steps - 1)):
                return [*chain, source]
        return None

    def merge_attention(self, dot: Node, side: int) -> bool:
        weights, values = (self.editor[dot.operands[n]].shape for n in (side, 1 - side))
        prefix = ("lhs", "rhs")[side]
        batch, depth = dot.attrs[f"{prefix}_batch_dims"], dot.attrs[f"{prefix}_contracting_dims"]
        queries = max([n for d, n in enumerate(weights.dimensions) if d not in (*batch, *depth)], default=0)
        keys = weights.dimensions[depth[0]] if len(depth) == 1 else 0
        heads = math.prod(weights.dimensions[d] for d in batch)
        if queries < _FEWEST_QUERIES or keys < _FEWEST_KEYS or values.size > heads * keys * _WIDEST_HEAD:
            return False
        last = self._source(dot.operands[side], self._alone(dot))
        chain = self._scores(last, weights.size) if last and not last.has_product else None
        if not last or not chain:
            return False
        nodes = [node for group in (*chain, last) for node in group.members.values()]
        first, *others = [n for n in nodes if n.has(Trait.CONTRACTION)]
        if others or first.opcode != "dot" or not all(n.shape.element_type.is_float for n in (first, dot)):
            return False
        whole = (n for n in nodes if n.shape.size >= weights.size)
        is_local = all(n.has(_LOCAL) or (n.op and n.op.indexing) for n in whole)
        folds = [(n, self.editor[n.operands[0]].shape) for n in nodes if n.has(Trait.REDUCTION)]
        rows = {reduced_size(n, operand) if n.opcode == "reduce" else None for n, operand in folds}
        if not (is_local and rows == {keys} and keys in first.shape.dimensions):
            return False
        self._merge(dot, [*chain, last]).is_attention = True
        return True

    def merge_prologue(self, dot: Node) -> None:
        """Of the larger operand, if that is made from fewer bytes, as quantized weights are."""
        operand = max(self.editor.operands(dot), key=lambda node: node.shape.size)
        chain, name = [self._alone(dot)], operand.name
        while (source := self._source(name, chain[-1])) and all(n.has(_LOCAL) for n in source.members.values()):
            chain.append(source)
            if not source.root.has(Trait.FORWARDS):
                break
            name = max(inputs_of(source), key=lambda name: self.editor[name].shape.size)
        if len(chain) < 2 or operand.shape.size < _SMALLEST_WIDENED:
            return
        nodes = {name: node for group in chain[1:] for name, node in group.members.items()}
        inputs = {name for group in chain[1:] for name in inputs_of(group)} - nodes.keys()
        read = sum(self.editor[name].shape.byte_size for name in inputs)
        if read < operand.shape.byte_size and sum(map(costs.weight, nodes.values())) <= _MOST_PROLOGUE_WEIGHT:
            self._merge(dot, chain[1:])
