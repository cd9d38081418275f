"""Decides which instructions share a kernel, from the last to the first, and keeps the reason for each boundary."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from xlabench.analysis.aliasing import SHORT_ROW
from xlabench.analysis.walks import reached
from xlabench.ir import Editor, Node
from xlabench.ops import Trait
from xlabench.passes.fusion import costs
from xlabench.passes.fusion.access import Access, Label, LoopLabel, new_loops, operand_access, reduced_size

MOST_MEMBERS, MOST_OUTPUTS = 400, 8
_MOST_COPIES, _MOST_WASTE, _MOST_PARTS = 6, 3, 4
_DEEPEST_INDEX, _LONGEST_ROW = 4, 1 << 15
_IN_AN_EPILOGUE = Trait.ELEMENTWISE | Trait.GENERATED


@dataclass(frozen=True)
class FusionOptions:
    loop: bool = True
    reduce: bool = True
    rows: bool = True
    multi_output: bool = True
    epilogues: bool = False
    attention: bool = True


@dataclass(eq=False)
class Group:
    """One kernel."""

    outputs: list[Node]
    """The root first."""
    position: int
    access: Access
    members: dict[str, Node] = field(default_factory=dict)
    rows: frozenset[LoopLabel] | None = None
    """The loops that its reductions' results depend on, once it has one."""
    reorders: bool = False
    has_product: bool = False
    kept_out: frozenset[str] = frozenset()
    computed_operands: frozenset[str] = frozenset()
    """Those of its product's operands that are not read from memory."""
    is_attention: bool = False

    @property
    def root(self) -> Node:
        return self.outputs[0]

    @functools.cached_property
    def order(self) -> tuple[Label, ...]:
        return self.access.in_memory_order(self.root.shape.arrays[0])

    def is_outer(self, access: Access) -> bool:
        """Whether only outer loops index it, so that each element is computed once however often it is read."""
        return not access.depth and access.loops == set(self.order[: len(access.loops)])


Uses = dict[Group, set[Access]]


class Grouping:
    def __init__(self, editor: Editor, options: FusionOptions) -> None:
        self.editor, self.options = editor, options
        self.groups: list[Group] = []
        self.reasons: dict[str, str] = {}
        """Why each instruction that is kept in memory is."""
        self.position = {name: n for n, name in enumerate(editor.nodes)}
        """When each instruction runs, which for one in a kernel is when the first that holds it does."""
        self._obstacles = {node.name: costs.obstacle(editor, node) for node in editor}
        self._cheap = costs.worth_repeating(editor, {name for name, found in self._obstacles.items() if not found})
        self._uses: dict[str, Uses] = {name: {} for name in editor.nodes}
        self._needed_by: dict[str, list[Node]] = {name: [] for name in editor.nodes}
        """The users that read it from memory whatever happens."""
        for node in reversed(list(editor)):
            self._place(node)

    def _place(self, node: Node) -> None:
        uses, outside = self._uses[node.name], self._needed_by[node.name]
        is_needed = bool(outside) or node.name == self.editor.root or not uses
        if node.has(Trait.CONTRACTION) and not is_needed and self._starts_epilogue(node, uses):
            return
        if reason := self._obstacles[node.name]:
            self._stand_alone(node, reason)
            return
        refusals = {group: self._refusal(node, group, accesses) for group, accesses in uses.items()}
        reason = next(filter(None, refusals.values()), None) or self._why_in_memory(node, is_needed)
        is_free = node.has(Trait.FREE_WHEN_FUSED)
        if reason is None or is_free:
            for group in [group for group in uses if not refusals[group]]:
                self._join(node, group, uses[group])
        if reason is None or (is_free and not is_needed and not any(refusals.values())):
            return
        if not is_free and (host := self._host_for_output(node, refusals)):
            self._join(node, host, uses[host])
            host.outputs.append(node)
            self.reasons[node.name] = reason
        elif node.has(Trait.FORWARDS | Trait.GIVEN) or (node.opcode == "reduce" and not self.options.reduce):
            self._stand_alone(node, reason)
        else:
            self._start_group(node, reason)

    def _why_in_memory(self, node: Node, is_needed: bool) -> str | None:
        uses, outside = self._uses[node.name], self._needed_by[node.name]
        if outside and outside[0].opcode != "tuple":
            return f"%{outside[0].name}, a {outside[0].opcode}, reads it from memory"
        if is_needed:
            return "it is a result, so it must be in memory"
        copies = sum(map(len, uses.values()))
        if copies > 1 and (node.name not in self._cheap or copies > _MOST_COPIES):
            places = f"{len(uses)} kernels" if len(uses) > 1 else f"{copies} different indices of one kernel"
            return f"it is needed in {places}, and computing it for each would cost more than storing it"
        return None

    def _refusal(self, node: Node, group: Group, accesses: set[Access]) -> str | None:
        """Why a kernel cannot compute an instruction itself."""
        root, editor = group.root, self.editor
        if not self.options.loop and group.rows is None and node.opcode != "reduce":
            return "loop fusion is switched off"
        if len(group.members) >= MOST_MEMBERS or len(accesses) > 4 * _MOST_COPIES:
            return f"the kernel of %{root.name} is as large as one may be"
        if any(access.depth > _DEEPEST_INDEX for access in accesses):
            return f"the kernel of %{root.name} would spend more on working out indices than it saves"
        if node.name in group.kept_out:
            return f"%{root.name} updates an array in place, and this is that array or reads it"
        if node.has(costs.ONLY_AS_ROOT) or node.shape.is_tuple:
            return f"a {node.opcode} can only be the last instruction of a kernel"
        if group.has_product and not node.has(_IN_AN_EPILOGUE):
            return "only elementwise ops may share a kernel with a dot or a convolution"
        if node.opcode == "concatenate" and len(node.operands) > _MOST_PARTS:
            return "each element of a fused concatenate would read all of its many operands"
        if self._is_long_reduce(node):
            return self._reduce_refusal(node, group, accesses)
        if costs.reorders(editor, node) and group.rows is not None:
            return f"it changes the contiguous dimension, which the reduction in the kernel of %{root.name} cannot tile"
        repeated = any(access.repeats and not group.is_outer(access) for access in accesses)
        if repeated and costs.weight(node) and self._cheap.get(node.name, math.inf) > _MOST_WASTE:
            return f"the kernel of %{root.name} reads each element many times, and would compute it as often"
        return None

    def _is_long_reduce(self, node: Node) -> bool:
        return node.opcode == "reduce" and reduced_size(node, self.editor[node.operands[0]].shape) > SHORT_ROW

    def _reduce_refusal(self, node: Node, group: Group, accesses: set[Access]) -> str | None:
        (access, *more), operand, root = accesses, self.editor[node.operands[0]].shape, group.root
        if not self.options.reduce:
            return "reduce fusion is switched off"
        if more or root.has(costs.ONLY_AS_ROOT) or root.opcode == "concatenate" or not group.is_outer(access):
            return (
                f"%{root.name} reads its results in another order than they are finished, so each would be recomputed"
            )
        if group.reorders or group.rows not in (None, access.loops):
            return f"the kernel of %{root.name} already transposes, or reduces over other dimensions"
        if access.repeats or group.rows is not None:
            reduced = [d for d in node.attrs["dimensions"] if operand.dimensions[d] > 1]
            fastest = [d for d in operand.minor_to_major if operand.dimensions[d] > 1][: len(reduced)]
            if not self.options.rows:
                return "row fusion is switched off"
            if set(fastest) != set(reduced) or reduced_size(node, operand) > _LONGEST_ROW:
                return "it does not reduce rows that are contiguous and short enough to stay in the cache"
        return None

    def _host_for_output(self, node: Node, refusals: dict[Group, str | None]) -> Group | None:
        """The first kernel to need an instruction, if that can also write it out for the others."""
        uses = self._uses[node.name]
        if not uses or not self.options.multi_output:
            return None
        host = min(uses, key=lambda group: group.position)
        (access, *more), root = uses[host], host.root
        too_early = any(self.position[user.name] < host.position for user in self._needed_by[node.name])
        if more or too_early or refusals[host] or len(host.outputs) >= MOST_OUTPUTS or not is_mergeable(host):
            return None
        if access.labels == host.access.labels and node.shape.minor_to_major == root.shape.minor_to_major:
            return host if node.shape.dimensions == root.shape.dimensions else None
        is_row = bool(access.loops) and host.rows in (None, access.loops) and self.options.rows
        return host if is_row and access.labels == new_loops(node.shape.dimensions) and host.is_outer(access) else None

    def _starts_epilogue(self, node: Node, uses: Uses) -> bool:
        (group, *more), editor = uses, self.editor
        plain = all(n.has(_IN_AN_EPILOGUE) for n in group.members.values())
        same = uses[group] == {group.access} and node.shape.minor_to_major == group.root.shape.minor_to_major
        broadcast = any(editor[user].opcode == "broadcast" for user in editor.users(node.name))
        allowed = (
            self.options.epilogues
            and not node.shape.element_type.is_complex
            and all(n.shape.dimensions == node.shape.dimensions for n in group.outputs)
        )
        if more or not (allowed and plain and same) or broadcast or costs.obstacle(editor, node, Trait.CONTRACTION):
            return False
        group.members[node.name], group.has_product = node, True
        for name in node.operands:
            self._needed_by[name].append(node)
        return True

    def _stand_alone(self, node: Node, reason: str) -> None:
        self.reasons[node.name] = reason
        for name in node.operands:
            self._needed_by[name].append(node)

    def _start_group(self, node: Node, reason: str) -> None:
        self.reasons[node.name] = reason
        access = Access(new_loops(node.shape.arrays[0].dimensions))
        group = Group([node], self.position[node.name], access, kept_out=self._in_place_hazards(node))
        self.groups.append(group)
        self._join(node, group, {access})

    def _in_place_hazards(self, node: Node) -> frozenset[str]:
        """The operands that must stay outside for an update to happen in place."""
        if not node.has(Trait.UPDATES):
            return frozenset()
        if not node.has(Trait.SCATTERS) and 2 * self.editor[node.operands[1]].shape.size >= node.shape.size:
            return frozenset(node.operands[:1])  # Writing a second array costs less than storing so large an update.
        count = len(node.shape.elements) or 1
        targets = set(node.operands[:count])
        arrays = {name for name in targets if self.editor[name].opcode != "broadcast"}

        def fused_operands(name: str) -> Sequence[str]:
            return () if name in arrays or self._obstacles[name] else self.editor[name].operands

        readers = [x for x in node.operands[count:] if arrays.intersection(reached([x], fused_operands, MOST_MEMBERS))]
        return frozenset(targets.union(readers))

    def _join(self, node: Node, group: Group, accesses: set[Access]) -> None:
        group.members[node.name] = node
        group.reorders |= costs.reorders(self.editor, node)
        if self._is_long_reduce(node):
            group.rows = next(iter(accesses)).loops
        shapes = tuple([self.editor.nodes[name].shape for name in node.operands])
        for number, name in enumerate(node.operands):
            reads = self._uses[name].setdefault(group, set())
            reads.update([operand_access(node, shapes, number, access) for access in accesses])
            if len(reads) > 1:  # Reading an element again, in a way already counted, is not another copy.
                reads -= {Access(access.labels) for access in reads if access.repeats}


def is_mergeable(group: Group) -> bool:
    """Whether it writes each element of its outputs in one pass, so that more outputs can join them."""
    root = group.root
    special = root.has(costs.ONLY_AS_ROOT) or root.opcode in ("concatenate", "reduce-window")
    return not (special or root.shape.is_tuple or group.has_product)
