"""Orders of a computation's instructions, and the memory that each needs."""

import heapq
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from xlabench.analysis.aliasing import update_count, updated_parameters
from xlabench.core.nesting import leaves, nest
from xlabench.ir import Body, Module, Node
from xlabench.ir.graph import post_order
from xlabench.ops import OPS, Trait


class Scheduling:
    """A computation as instructions that make and read arrays. Both are known by their numbers."""

    def __init__(self, body: Body, module: Module) -> None:
        self._nodes = body.nodes
        numbers = {node.name: number for number, node in enumerate(body.nodes)}
        self._parameters = {numbers[node.name] for node in body.parameters}
        self._before = [[numbers[name] for name in dict.fromkeys(n.operands + n.control)] for n in body.nodes]
        effects = [number for number, node in enumerate(body.nodes) if module.has_side_effect(node)]
        for earlier, later in itertools.pairwise(effects):
            if earlier not in self._before[later]:
                self._before[later].append(earlier)
        self._after: list[list[int]] = [[] for _ in body.nodes]
        for number, before in enumerate(self._before):
            for earlier in before:
                self._after[earlier].append(number)

        self._sizes: list[int] = []
        self._makes: list[list[int]] = []
        self._reads: list[list[int]] = []
        self._updates: list[list[int]] = []
        arrays: dict[str, Any] = {}
        for node in body.nodes:
            arrays[node.name] = self._add(node, [arrays[name] for name in node.operands], body, module)
        self._readers: list[list[int]] = [[] for _ in self._sizes]
        for number, reads in enumerate(self._reads):
            for array in reads:
                self._readers[array].append(number)
        self._uses = [len(readers) for readers in self._readers]
        for array in leaves(arrays[body.root]):
            self._uses[array] += 1

    def _add(self, node: Node, operands: list[Any], body: Body, module: Module) -> Any:
        """Gives the numbers of its arrays, nested as its shape is."""
        first, read = len(self._sizes), []
        if node.has(Trait.STRUCTURAL):
            result = OPS[node.opcode].forwarded(node.attrs, operands)
        elif node.has(Trait.FORWARDS):
            result = operands[0]
        else:
            is_state = node.opcode == "parameter" and body.name != module.entry_name
            is_free = node.has(Trait.GIVEN) and not is_state
            self._sizes += [0 if is_free else shape.byte_size for shape in node.shape.arrays]
            result, read = nest(node.shape, itertools.count(first)), leaves(tuple(operands))
        self._makes.append(list(range(first, len(self._sizes))))
        self._reads.append(list(dict.fromkeys(read)))
        self._updates.append([read[number] for number in _updated_operands(node, module)])
        return result

    def best_order(self) -> list[str]:
        """Of several orders, the one that copies least and then peaks lowest. A tie keeps the given order."""
        given = range(len(self._nodes))
        deep = {number: rank for rank, number in enumerate(self._depth_first())}
        ranks: list[Callable[[int, int], int]] = [lambda n, _: deep[n], lambda n, _: n, lambda _, growth: growth]
        best = min([given, *map(self._greedy, ranks)], key=self._cost)
        return [self._nodes[number].name for number in best]

    def _cost(self, order: Sequence[int]) -> tuple[int, int]:
        uses, sizes = self._uses.copy(), self._sizes
        live = peak = sum([sizes[array] for number in self._parameters for array in self._makes[number]])
        copied = 0
        for number in order:
            made = [] if number in self._parameters else self._makes[number]
            live += sum([sizes[array] for array in made])
            in_place = sum([sizes[array] for array in self._updates[number] if uses[array] == 1])
            copied += sum([sizes[array] for array in self._updates[number]]) - in_place
            peak = max(peak, live - in_place)
            for array in self._reads[number]:
                uses[array] -= 1
            live -= sum([sizes[array] for array in self._reads[number] + made if not uses[array]])
        return copied, peak

    def _greedy(self, rank: Callable[[int, int], int]) -> list[int]:
        """Takes what frees memory at once, an update of what others must still read last, and the rest by rank."""
        uses, sizes = self._uses.copy(), self._sizes
        waiting = [len(before) for before in self._before]
        ready: list[tuple[int, int, int]] = []
        order: dict[int, None] = {}

        def offer(number: int) -> None:
            growth = sum([sizes[array] for array in self._makes[number]])
            growth -= sum([sizes[array] for array in self._reads[number] if uses[array] == 1])
            if any(uses[array] > 1 and sizes[array] for array in self._updates[number]):
                heapq.heappush(ready, (2, 0, number))
            elif growth <= 0 or number in self._parameters:
                heapq.heappush(ready, (0, 0, number))
            else:
                heapq.heappush(ready, (1, rank(number, growth), number))

        for number, count in enumerate(waiting):
            if not count:
                offer(number)
        while ready:
            number = heapq.heappop(ready)[2]
            if number in order:
                continue
            order[number] = None
            for array in self._reads[number]:
                uses[array] -= 1
                if uses[array] == 1:
                    for reader in self._readers[array]:
                        if reader not in order and not waiting[reader]:
                            offer(reader)
            for later in self._after[number]:
                waiting[later] -= 1
                if not waiting[later]:
                    offer(later)
        return list(order)

    def _depth_first(self) -> list[int]:
        """Of an instruction's operands, the one at the end of the longest chain goes first."""
        depths: list[int] = []
        for before in self._before:
            depths.append(1 + max([depths[earlier] for earlier in before], default=0))

        def deepest_first(among: list[int]) -> list[int]:
            return sorted(among, key=depths.__getitem__, reverse=True)

        ends = deepest_first([number for number, after in enumerate(self._after) if not after])
        return post_order(ends, lambda number: deepest_first(self._before[number]))


def _updated_operands(node: Node, module: Module) -> Sequence[int]:
    if node.opcode == "fusion":
        return updated_parameters(module.bodies[node.attrs["calls"]])
    return range(update_count(node))


def control_flow_callees(body: Body) -> list[str]:
    return [callee for node in body.nodes if node.has(Trait.CONTROL_FLOW) for callee in node.callees]


def sequential_bodies(module: Module) -> list[Body]:
    """The computations that run as a sequence of kernels, and not inside one."""
    names = post_order([module.entry_name], lambda name: control_flow_callees(module.bodies[name]))
    return [module.bodies[name] for name in names]
