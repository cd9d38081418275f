"""Which instruction of one module is which of another, whatever their names."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TypeVar

from xlabench.ir import Body, Module, Node
from xlabench.ops import Trait

_T = TypeVar("_T")
# Among the users of the same operands, how many to search for one of the same opcode.
_LOOKAHEAD = 8

Place = tuple[str, str]
"""A computation's name and an instruction's."""


def _pairs(
    left: Iterable[tuple[Hashable, _T]], right: Iterable[tuple[Hashable, _T]], *, unique: bool = False
) -> Iterator[tuple[_T, _T]]:
    """The items with equal keys, first with first, or only those whose key is `unique`. None matches nothing."""
    groups = _grouped(right)
    for key, items in _grouped(left).items():
        if key is not None and (not unique or len(items) == 1 == len(groups.get(key, ()))):
            yield from zip(items, groups.get(key, ()))


def _grouped(items: Iterable[tuple[Hashable, _T]]) -> dict[Hashable, list[_T]]:
    groups: dict[Hashable, list[_T]] = {}
    for key, item in items:
        groups.setdefault(key, []).append(item)
    return groups


class _Side:
    """A module with a number for each value. Two are equal if they are computed in the same way, layouts aside."""

    def __init__(self, module: Module, numbers: dict[Hashable, int]) -> None:
        self.module, self._numbers = module, numbers
        self.values: dict[str, dict[str, int]] = {}
        self.results: dict[str, int] = {}
        for body in module.bodies.values():
            values = self.values[body.name] = {}
            for node in body.nodes:
                attrs = node.attrs
                if attrs and node.callees:
                    attrs = node.with_callees(lambda name: str(self.results.get(name))).attrs
                shape, operands = node.shape, [values.get(name) for name in node.operands]
                key = (node.opcode, shape.element_type.name, shape.dimensions, *attrs.values(), *operands)
                values[node.name] = numbers.setdefault(key, len(numbers))
            self.results[body.name] = values[body.root]

    @cached_property
    def unfused(self) -> dict[Place, int]:
        """Such numbers as they would be if no instruction were in a fusion or a call, and no copy were made."""
        found: dict[Place, int] = {}
        parts: dict[int, list[int]] = {}
        bodies, numbers = self.module.bodies, self._numbers

        def number(body: Body, arguments: Sequence[int] | None) -> int:
            values: dict[str, int] = {}
            for node in body.nodes:
                operands, callees = [values.get(name, -1) for name in node.operands], node.callees
                if node.opcode == "parameter" and arguments and node.attrs["number"] < len(arguments):
                    value = arguments[node.attrs["number"]]
                elif node.has(Trait.CALLS) and len(self.module.callers[callees[0]]) == 1:
                    value = number(bodies[callees[0]], operands)
                elif node.opcode == "get-tuple-element" and node.attrs["index"] < len(parts.get(operands[0], ())):
                    value = parts[operands[0]][node.attrs["index"]]
                elif node.opcode == "copy":
                    value = operands[0]
                else:
                    attrs = () if callees else node.attrs.values()
                    key = (node.opcode, node.shape.element_type.name, node.shape.dimensions, *attrs, *operands)
                    value = numbers.setdefault(key, len(numbers))
                    if node.opcode == "tuple":
                        parts[value] = operands
                values[node.name] = found[body.name, node.name] = value
            return values[body.root]

        for body in reversed(list(bodies.values())):
            if (body.name, body.root) not in found:
                number(body, None)
        return found


class Matching:
    """Pairs computations from the entries down, and the instructions within each pair.

    `by_name` is for steps of one compilation, in which a name is never used for anything else.
    """

    def __init__(self, before: Module, after: Module, *, by_name: bool = False) -> None:
        self._by_name = by_name
        numbers: dict[Hashable, int] = {}
        self._old, self._new = _Side(before, numbers), _Side(after, numbers)
        self.bodies: dict[str, str] = {}
        """The computation after, for each one before that has one."""
        self.nodes: dict[str, dict[str, str]] = {}
        """The same for the instructions of each of those computations."""
        self._taken: set[str] = set()
        self._pair_bodies([(before.entry_name, after.entry_name)])
        keys: tuple[Callable[[_Side, str], Hashable], ...] = (
            lambda side, name: (name, side.results[name]),
            lambda side, name: side.results[name],
            lambda side, name: name,
        )
        for key in keys:
            old = [(key(self._old, name), name) for name in reversed(list(before.bodies)) if name not in self.bodies]
            new = [(key(self._new, name), name) for name in reversed(list(after.bodies)) if name not in self._taken]
            self._pair_bodies(list(_pairs(old, new)))

    def same_callee(self, old: str, new: str) -> bool:
        return self.bodies.get(old) == new or self._old.results.get(old) == self._new.results.get(new)

    def moves(self) -> Iterator[tuple[Place, Place]]:
        """Instructions that went to another computation, as inlining and fusion make them do."""
        kept = {(self.bodies[body], name) for body, pairs in self.nodes.items() for name in pairs.values()}
        old = {(b.name, n.name): n for b in self._old.module.bodies.values() for n in b.nodes}
        new = {(b.name, n.name): n for b in self._new.module.bodies.values() for n in b.nodes}
        old = {at: n for at, n in old.items() if at[1] not in self.nodes.get(at[0], ()) and n.opcode != "parameter"}
        new = {at: n for at, n in new.items() if at not in kept}
        keys: tuple[Callable[[_Side, Place, Node], Hashable], ...] = (
            lambda side, at, node: (node.name, node.opcode) if self._by_name else None,
            lambda side, at, node: _provenance(at[0], node),
            lambda side, at, node: (node.opcode, side.unfused[at], _metadata(node)),
            lambda side, at, node: _metadata(node),
            lambda side, at, node: (side.unfused[at], _traced_as(node) or node.opcode),
        )
        for key in keys:
            if not (old and new):
                return
            sides = ((self._old, old), (self._new, new))
            left, right = ([(key(side, at, node), at) for at, node in nodes.items()] for side, nodes in sides)
            for source, target in _pairs(left, right):
                if self.bodies.get(source[0]) != target[0]:
                    del old[source], new[target]
                    yield source, target

    def original_of(self, place: Place) -> Place | None:
        """What an added instruction is a duplicate of, as fusion makes them, and passes that rebuild a loop."""
        node = self._new.module.bodies[place[0]][place[1]]
        is_in_new_body = place[0] not in self._taken
        if not is_in_new_body and node.opcode in ("copy", "fusion"):
            return None
        alike, value = self._alike.get(_traced_as(node) or _likeness(node), []), self._new.unfused[place]
        same = [at for at, _ in alike if self._old.unfused[at] == value]
        same = same or [at for at, each in alike if each.metadata.op_name == node.metadata.op_name and _traced_as(node)]
        same = same or [at for at, _ in alike if _traced_as(node)]
        # What had no metadata gets its caller's when it is inlined.
        bare = (at for at, _ in self._alike.get(_likeness(node), []))
        inlined = [at for at in bare if at[0] not in self._new.module.reachable and not node.has(Trait.GIVEN)]
        return next(iter(same or (inlined if len(inlined) == 1 else ())), None)

    @cached_property
    def _alike(self) -> dict[Hashable, list[tuple[Place, Node]]]:
        nodes = ((body.name, node) for body in self._old.module.bodies.values() for node in body.nodes)
        return _grouped((_traced_as(node) or _likeness(node), ((body, node.name), node)) for body, node in nodes)

    def _pair_bodies(self, pairs: Sequence[tuple[str, str]]) -> None:
        stack = list(reversed(pairs))
        while stack:
            old_name, new_name = stack.pop()
            both_stay = old_name in self._new.module.bodies and new_name in self._old.module.bodies
            if self._by_name and old_name != new_name and both_stay:
                continue
            old, new = self._old.module.bodies.get(old_name), self._new.module.bodies.get(new_name)
            if old is None or new is None or old_name in self.bodies or new_name in self._taken:
                continue
            self.bodies[old_name] = new_name
            self._taken.add(new_name)
            if old is new:
                names = {name: name for name in old.by_name}
            else:
                matching = _BodyMatching(old, new, self._old.values[old_name], self._new.values[new_name])
                names = matching.run(by_name=self._by_name)
            self.nodes[old_name] = names
            if old.callees:
                stack += [pair for a, b in reversed(names.items()) for pair in zip(old[a].callees, new[b].callees)]


def _provenance(body: str, node: Node) -> Hashable:
    originals = node.origin.originals if node.origin else (f"{body}/{node.name}",)
    return (node.opcode, node.shape.dimensions, originals[0]) if originals else None


def _metadata(node: Node) -> Hashable:
    """Not its text, whose frames have other numbers in another module."""
    metadata = node.metadata
    return (node.opcode, node.shape.dimensions, metadata.op_name, metadata.stack[:1]) if metadata.text else None


def _traced_as(node: Node) -> Hashable:
    """What is left of its metadata when it is inlined."""
    primitive, stack = node.metadata.op_name.rpartition("/")[2], node.metadata.stack
    return (node.opcode, node.shape.dimensions, primitive, stack[:1]) if primitive or stack else None


def _is_namesake(a: Node, b: Node) -> bool:
    """XLA's partitioners build a module anew, and may give an old name to something else."""
    return a.opcode == b.opcode and a.metadata.stack[:1] == b.metadata.stack[:1] and a.shape.rank == b.shape.rank


def _likeness(node: Node) -> Hashable:
    """What an instruction keeps when a pass changes its type, its layout or its operands."""
    return node.opcode, node.shape.dimensions, node.attrs.get("number")


class _BodyMatching:
    """Pairs instructions by the surest evidence first, then spreads out from those pairs."""

    def __init__(self, old: Body, new: Body, old_values: dict[str, int], new_values: dict[str, int]) -> None:
        self.old, self.new, self.old_values, self.new_values = old, new, old_values, new_values
        self.pairs: dict[str, str] = {}
        self.taken: set[str] = set()

    def run(self, *, by_name: bool) -> dict[str, str]:
        old, new = self.old, self.new
        if by_name:
            namesakes = ((node, new.by_name.get(node.name)) for node in old.nodes)
            self._pair_all((a.name, a.name) for a, b in namesakes if b and _is_namesake(a, b))
        self._pair_all((n.name, n.name) for n in old.nodes if new.by_name.get(n.name) is n)
        anchors = list(_pairs(*self._unpaired_values(), unique=True))
        alike = self.old_values[old.root] == self.new_values[new.root] and len(old.nodes) == len(new.nodes)
        if alike and not self.pairs:
            self._pair_trees([(old.root, new.root)])
        # Names count as evidence only if they agree with the structure wherever that is beyond doubt.
        telling = [a == b for a, b in anchors if old[a].opcode != "parameter"]
        if sum(telling) >= 0.9 * len(telling):
            self._pair_by_name(sure=bool(telling or self.pairs))
        self._pair_trees(anchors[::-1])
        if any(node.origin for node in (*old.nodes, *new.nodes)):
            self._pair_all(_pairs(*self._unpaired(_provenance), unique=True))
        if _likeness(old[old.root]) == _likeness(new[new.root]):
            self._pair(old.root, new.root)
        self._spread(list(self.pairs))
        self._pair_trees(list(_pairs(*self._unpaired_values()))[::-1])
        self._spread(self._pair_all(_pairs(*self._unpaired(lambda _, node: _metadata(node)), unique=True)))
        self._pair_all((a.name, b.name) for a, b in zip(old.parameters, new.parameters))
        self._pair_replacements()
        return self.pairs

    def _pair(self, a: str, b: str) -> bool:
        if a in self.pairs or b in self.taken:
            return False
        self.pairs[a] = b
        self.taken.add(b)
        return True

    def _pair_all(self, pairs: Iterable[tuple[str, str]]) -> list[str]:
        return [a for a, b in pairs if self._pair(a, b)]

    def _unpaired(self, key: Callable[[str, Node], Hashable]) -> list[list[tuple[Hashable, str]]]:
        sides = ((self.old, self.pairs.keys()), (self.new, self.taken))
        return [[(key(body.name, n), n.name) for n in body.nodes if n.name not in done] for body, done in sides]

    def _unpaired_values(self) -> list[list[tuple[Hashable, str]]]:
        sides = ((self.old_values, self.pairs.keys()), (self.new_values, self.taken))
        return [[(value, name) for name, value in values.items() if name not in done] for values, done in sides]

    def _pair_by_name(self, *, sure: bool) -> None:
        for node in self.old.nodes:
            if node.name in self.pairs or not (other := self.new.by_name.get(node.name)):
                continue
            is_equal = self.old_values[node.name] == self.new_values[node.name]
            if is_equal or (sure and _likeness(node) == _likeness(other)):
                self._pair(node.name, node.name)

    def _pair_trees(self, equal: Iterable[tuple[str, str]]) -> None:
        """Pair equal values, and their operands by position, which tells twins apart."""
        for start in equal:
            stack = [start]
            while stack:
                a, b = stack.pop()
                if a in self.old.by_name and b in self.new.by_name and self._pair(a, b):
                    stack += zip(self.old[a].operands, self.new[b].operands)

    def _spread(self, stack: list[str]) -> None:
        """Pair the neighbours of paired instructions that look alike."""
        old, new = self.old, self.new
        while stack and len(self.pairs) < min(len(old.nodes), len(new.nodes)):
            a = stack.pop()
            b = self.pairs[a]
            operands = zip(old[a].operands, new[b].operands)
            stack += self._pair_all(
                (x, y) for x, y in operands if x not in self.pairs and _likeness(old[x]) == _likeness(new[y])
            )
            if users := [(_likeness(old[x]), x) for x in old.users[a] if x not in self.pairs]:
                others = [(_likeness(new[y]), y) for y in new.users[b] if y not in self.taken]
                stack += self._pair_all(_pairs(users, others, unique=True))

    def _pair_replacements(self) -> None:
        """In program order, pair what has the same size and, copies aside, the same operands, whatever its opcode."""
        old_sources, new_sources = _copied(self.old), _copied(self.new)
        candidates = _grouped(
            ((node.shape.dimensions, *(new_sources[name] for name in node.operands)), node)
            for node in reversed(self.new.nodes)
            if node.name not in self.taken and _is_replaceable(node)
        )
        paired = []
        for node in self.old.nodes:
            if node.name not in self.pairs and _is_replaceable(node):
                key = node.shape.dimensions, *(self.pairs.get(old_sources[name]) for name in node.operands)
                if others := candidates.get(key):
                    next_few = range(len(others) - 1, max(len(others) - _LOOKAHEAD, 0) - 1, -1)
                    best = next((i for i in next_few if others[i].opcode == node.opcode), -1)
                    paired += self._pair_all([(node.name, others.pop(best).name)])
        self._spread(paired)


def _is_replaceable(node: Node) -> bool:
    """A call or a fusion is not: what stands in its place has moved there."""
    return bool(node.operands) and node.opcode != "copy" and not node.has(Trait.CALLS)


def _copied(body: Body) -> dict[str, str]:
    """Each instruction, or the one that it is a copy of."""
    sources: dict[str, str] = {}
    for node in body.nodes:
        sources[node.name] = sources[node.operands[0]] if node.opcode == "copy" else node.name
    return sources
