"""The private, mutable form in which a pass works on a module before freezing it once."""

from __future__ import annotations

import itertools
import operator
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from xlabench.core import Literal, Shape, ShapeError
from xlabench.ir.graph import Body, Namer, Node, post_order
from xlabench.ir.metadata import NO_METADATA
from xlabench.ir.module import Module
from xlabench.ir.provenance import Origin, Step
from xlabench.ops import Op, Site
from xlabench.ops.record import known_op

_WIDE = 32
"""Above so many operands, replacing one does not rebuild the instruction."""


class ModuleEditor:
    """Edits to a module's computations, all credited to one pass."""

    def __init__(self, module: Module, pass_name: str, *, by_user: bool = False) -> None:
        self.module = module
        self.attributes = Op.checked if by_user else Op.complete
        """Gives an op's attributes. A user's may be lists or text, and may be wrong."""
        self.pass_name, self.rule = pass_name, ""
        self.bodies = dict(module.bodies)
        """Each computation as last committed."""
        self._editors: dict[str, Editor] = {}
        self._namer = Namer(self.bodies)
        self._added_with_effects: set[str] = set()
        self._calls: Counter[str] | None = None
        self.added_calls: Counter[str] = Counter()
        """How many callers each computation has gained."""

    @property
    def step(self) -> Step:
        """What new instructions record as their maker. A pass sets the rule as it goes."""
        return Step(self.pass_name, self.rule)

    def use_rule(self, rule: str) -> None:
        self.rule = rule

    def has_side_effect(self, node: Node) -> bool:
        """As the module's own, but knowing the computations added since."""
        added = self._added_with_effects
        return self.module.has_side_effect(node) or bool(added and added.intersection(node.callees))

    def edit(self, name: str) -> Editor:
        if name not in self._editors:
            self._editors[name] = Editor(self, self.bodies[name])
        return self._editors[name]

    def editors(self, having: Collection[str] | None = None, *, fused: bool = True) -> Iterator[Editor]:
        """An editor for each computation that can run, callees first, committed before the next is given.

        `having` keeps to those with one of some opcodes, and `fused=False` leaves out the bodies of fusions.
        """
        callers = () if fused else [body for body in self.module.bodies.values() if body.callees]
        skipped = {node.attrs["calls"] for body in callers for node in body.nodes if node.opcode == "fusion"}
        for name in self.module.reachable:
            if name not in skipped and (having is None or any(n.opcode in having for n in self.commit(name).nodes)):
                yield self.edit(name)
                self.commit(name)

    def commit(self, name: str) -> Body:
        """Freeze a computation's edits, so that its callers see them."""
        if editor := self._editors.pop(name, None):
            self.bodies[name] = editor.freeze()
        return self.bodies[name]

    def add_body(self, body: Body) -> str:
        """Add a computation, under another name if its own is taken."""
        name = self._namer.fresh(body.name)
        self.bodies[name] = body if name == body.name else replace(body, name=name)
        self.added_calls.update(each for node in body.nodes for each in node.callees)
        if any(map(self.has_side_effect, body.nodes)):
            self._added_with_effects.add(name)
        return name

    def unshared(self, name: str) -> Editor:
        """An editor of a computation for one of its callers alone: of a copy, if there are others."""
        if self._calls is None:
            bodies = self.module.bodies.values()
            self._calls = Counter(each for body in bodies if body.callees for n in body.nodes for each in n.callees)
        is_shared = self._calls[name] + self.added_calls[name] > 1
        return self.edit(self.add_body(self.commit(name)) if is_shared else name)

    def finish(self) -> Module:
        """The edited module, less the computations that lost their last caller; the same object if nothing changed."""
        for name in list(self._editors):
            self.commit(name)
        old, bodies = self.module, self.bodies
        if bodies == old.bodies:
            return old
        reachable = set(old.reachable)
        roots = [name for name in old.bodies if name not in reachable and name in bodies] + [old.entry_name]
        order = post_order(roots, lambda name: bodies[name].callees)
        # Layouts inside may change, but not those that the caller sees.
        same_signature = bodies[old.entry_name].program_shape == old.entry_body.program_shape
        signature = old.stated_signature if same_signature else old.signature
        return replace(old, bodies={name: bodies[name] for name in order}, stated_signature=signature)


class Editor:
    """One computation with use lists. Nodes are immutable, so look one up again after changing it."""

    def __init__(self, owner: ModuleEditor, body: Body) -> None:
        self.owner, self.name, self.root = owner, body.name, body.root
        self.nodes = dict(body.by_name)
        """Current but for the operands of a wide instruction, which only `editor[name]` brings up to date."""
        self._wide_operands: dict[str, dict[str, list[int]]] = {}
        self._body = body
        self._changed = False
        self._namer = Namer(self.nodes)
        self._position = {name: i for i, name in enumerate(self.nodes)}
        self._users = {name: dict.fromkeys(users) for name, users in body.users.items()}
        self._successors: dict[str, set[str]] = {}
        for node in body.nodes:
            for name in node.control:
                self._successors.setdefault(name, set()).add(node.name)

    def __getitem__(self, name: str) -> Node:
        if name in self._wide_operands:
            places = {place: operand for operand, each in self._wide_operands.pop(name).items() for place in each}
            self.nodes[name] = self.nodes[name]._replace(operands=tuple([places[i] for i in range(len(places))]))
        return self.nodes[name]

    def __contains__(self, name: str) -> bool:
        return name in self.nodes

    def __iter__(self) -> Iterator[Node]:
        """The current form of each instruction that is there now, unless it is removed before its turn."""
        return (self[name] for name in list(self.nodes) if name in self.nodes)

    def users(self, name: str) -> Collection[str]:
        """A live view of the distinct users."""
        return self._users[name].keys()

    def operands(self, node: Node) -> list[Node]:
        return [self[name] for name in node.operands]

    def has_control_edges(self, node: Node) -> bool:
        return bool(node.control or self._successors.get(node.name))

    def is_fixed(self, node: Node) -> bool:
        """Whether an instruction must stay as it is: for its side effect, control edges, pin or dynamic dimensions."""
        if node.pinned or node.shape.dynamic or self.has_control_edges(node) or self.owner.has_side_effect(node):
            return True
        nodes = self.nodes
        return any(nodes[name].shape.dynamic for name in node.operands)

    def origin(self, node: Node) -> Origin:
        return node.origin or Origin((), (f"{self.name}/{node.name}",))

    def add(
        self,
        opcode: str,
        operands: Sequence[Node] = (),
        attrs: Mapping[str, Any] | None = None,
        *,
        parents: Sequence[Node],
        shape: Shape | None = None,
        name: str | None = None,
        note: str = "",
    ) -> Node:
        """A new instruction made from some parents. It takes the first one's place and source line."""
        op = known_op(opcode)
        attrs = self.owner.attributes(op, attrs or {})
        shape = shape or op.result_shape(Site(tuple(o.shape for o in operands), attrs, None, self.owner.bodies))
        first = parents[0] if parents else None
        node = Node(
            self._namer.fresh(name or opcode, numbered=name is None),
            opcode,
            shape,
            tuple(operand.name for operand in operands),
            attrs,
            metadata=first.metadata if first else NO_METADATA,
            origin=Origin.after(Step(self.owner.pass_name, self.owner.rule, note), map(self.origin, parents)),
        )
        return self._insert(node, first)

    def constant(self, literal: Literal, *, parents: Sequence[Node]) -> Node:
        return self.add("constant", attrs={"value": literal}, shape=literal.shape, parents=parents)

    def element(self, whole: Node, index: int, parent: Node) -> Node:
        return self.add("get-tuple-element", [whole], {"index": index}, parents=[parent])

    def adopt(self, node: Node, *, at: Node) -> Node:
        """Insert a ready-made instruction at another's place, renamed if its name is taken."""
        return self._insert(node._replace(name=self._namer.fresh(node.name)), at)

    def update(self, name: str, *, note: str | None = None, **fields: Any) -> Node:
        """Change an instruction's fields. With a note, its history records the step."""
        old = self[name]
        if note is not None:
            fields["origin"] = Origin.after(Step(self.owner.pass_name, self.owner.rule, note), [self.origin(old)])
        if old.sharding and "shape" in fields and not _same_dimensions(old.shape, fields["shape"]):
            fields.setdefault("sharding", None)
        new = self.nodes[name] = old._replace(**fields)
        self._unlink(old)
        self._link(new)
        return new

    def set_shape(self, name: str, shape: Shape, *, note: str | None = None, **fields: Any) -> Node:
        """Change a layout without changing any value: a bitcast reads bytes, so it keeps its own and its operand's."""
        old = self[name]
        if old.shape != shape:
            self._shield_bitcasts(old, old)
            if old.opcode == "bitcast":
                moved = self.adopt(old, at=old)
                fields |= {"opcode": "copy", "operands": (moved.name,)}
        return self.update(name, note=note, shape=shape, **fields)

    def replace_operand(self, user: str, old: str, new: str) -> None:
        """It takes constant time, which matters for a tuple of thousands."""
        node = self.nodes[user]
        if len(node.operands) <= _WIDE:
            self.nodes[user] = node._replace(operands=tuple([new if name == old else name for name in node.operands]))
        else:
            if (places := self._wide_operands.get(user)) is None:
                places = self._wide_operands[user] = {}
                for place, name in enumerate(node.operands):
                    places.setdefault(name, []).append(place)
            moved = places.pop(old, [])
            places.setdefault(new, []).extend(moved)
        if user in self._users[old]:
            del self._users[old][user]
            self._users[new][user], self._changed = None, True

    def replace_uses(self, old: Node, new: Node, *, except_in: Collection[str] = ()) -> None:
        """Make the root and every user of one instruction use another, bar that other itself and `except_in`."""
        if not old.shape.compatible(new.shape):
            raise ShapeError(f"cannot replace %{old.name} of {old.shape} with %{new.name} of {new.shape}")
        if old.shape != new.shape:
            self._shield_bitcasts(old, new)
        self.redirect([user for user in self._users[old.name] if user != new.name and user not in except_in], old, new)

    def redirect(self, users: Sequence[str], old: Node, new: Node) -> None:
        """Make some users of one instruction, and the root, use another, whatever its shape."""
        if old.name != new.name:
            self.inherit(old, new.name)
            for user in users:
                self.replace_operand(user, old.name, new.name)
            if self.root == old.name:
                self.set_root(new)

    def inherit(self, old: Node, name: str) -> None:
        """Give an instruction whichever it lacks of the sharding and frontend attributes of one that it stands for.

        A new instruction gets the metadata too. A parameter gets nothing, since its caller decides where it lies.
        """
        new, fields = self.nodes[name], dict[str, Any]()
        if old.sharding and not new.sharding and _same_dimensions(old.shape, new.shape):
            fields["sharding"] = old.sharding
        if (attributes := old.extra("frontend_attributes")) and not new.extra("frontend_attributes"):
            fields["extras"] = (*new.extras, ("frontend_attributes", attributes))
        if new.metadata is NO_METADATA is not old.metadata and name not in self._body.by_name:
            fields["metadata"] = old.metadata
        if fields and new.opcode != "parameter":
            self.update(name, **fields)

    def loses_sharding(self, old: Node, new: Node) -> bool:
        """Whether one instruction in another's place would leave the value split in another way."""
        return old.sharding not in (None, new.sharding) and bool(new.sharding or new.opcode == "parameter")

    def replace(self, old: Node, new: Node, *, except_in: Collection[str] = ()) -> None:
        """Put one instruction in another's place, control edges included, and drop what only the old one used."""
        self.replace_uses(old, new, except_in=except_in)
        if control := self.nodes[old.name].control:
            merged = dict.fromkeys(self.nodes[new.name].control + control)
            self.update(new.name, control=tuple(name for name in merged if name != new.name))
        for successor in sorted(self._successors.get(old.name, ())):
            moved = dict.fromkeys(new.name if name == old.name else name for name in self.nodes[successor].control)
            self.update(successor, control=tuple(name for name in moved if name != successor))
        if not self._users[old.name] and old.opcode != "parameter":
            operands = self[old.name].operands
            self.remove(old.name)
            self.remove_dead(operands)

    def set_root(self, node: Node) -> None:
        self.root, self._changed = node.name, True

    def remove(self, name: str) -> None:
        if self._users[name] or self._successors.get(name) or name == self.root:
            raise ShapeError(f"cannot remove %{name}, which is still used")
        self._unlink(self[name])
        del self.nodes[name]
        self._changed = True

    def is_dead(self, node: Node) -> bool:
        used = self._users[node.name] or node.name == self.root or node.opcode == "parameter"
        return not (used or self.has_control_edges(node) or self.owner.has_side_effect(node))

    def remove_dead(self, names: Sequence[str]) -> None:
        """Remove those of some instructions that nothing needs, then their operands in turn."""
        stack = list(names)
        while stack:
            node = self.nodes.get(stack.pop())
            if node and self.is_dead(node):
                stack += self[node.name].operands
                self.remove(node.name)

    def reorder(self, names: Sequence[str]) -> None:
        """Set the program order."""
        self._position = {name: i for i, name in enumerate(names)}
        self._changed |= list(names) != [node.name for node in self._body.nodes]

    def freeze(self) -> Body:
        if not self._changed:
            return self._body
        nodes = {node.name: node for node in self} if self._wide_operands else self.nodes
        placed = sorted(nodes, key=self._position.__getitem__)
        order = post_order(placed, lambda name: nodes[name].operands + nodes[name].control)
        if order != placed and (effects := [name for name in placed if self.owner.has_side_effect(nodes[name])]):
            # An operand has moved up to its user. If that is a side effect, those before it must come along.
            previous = {name: (earlier,) for earlier, name in itertools.pairwise(effects)}
            order = post_order(placed, lambda name: previous.get(name, ()) + nodes[name].operands + nodes[name].control)
        frozen, old = tuple([nodes[name] for name in order]), self._body
        if self.root == old.root and len(frozen) == len(old.nodes) and all(map(operator.is_, frozen, old.nodes)):
            return old
        return Body(self.name, frozen, self.root, old.extras)

    def _shield_bitcasts(self, old: Node, source: Node) -> None:
        """Give each bitcast of an instruction a copy of the source in the layout that it was reading."""
        for user in [self.nodes[name] for name in self._users[old.name] if name != source.name]:
            if user.opcode == "bitcast":
                note = f"bitcast {user.name} reads its operand in the layout {old.shape.layout}"
                copy = self.add("copy", [source], parents=[user], shape=old.shape, note=note)
                self.replace_operand(user.name, old.name, copy.name)

    def _insert(self, node: Node, at: Node | None) -> Node:
        last = len(self._position)
        if callees := node.callees:
            self.owner.added_calls.update(callees)
        self._position[node.name] = self._position.get(at.name, last) if at else last
        self.nodes[node.name], self._users[node.name] = node, {}
        self._link(node)
        return node

    def _link(self, node: Node) -> None:
        self._changed = True
        for name in node.operands:
            self._users[name][node.name] = None
        for name in node.control:
            self._successors.setdefault(name, set()).add(node.name)

    def _unlink(self, node: Node) -> None:
        for name in node.operands:
            self._users[name].pop(node.name, None)
        for name in node.control:
            self._successors[name].discard(node.name)


def _same_dimensions(a: Shape, b: Shape) -> bool:
    return [leaf.dimensions for leaf in a.arrays] == [leaf.dimensions for leaf in b.arrays]
