"""A differentiated `lax.scan`: a loop that stacks residuals, and a later one that reads them a row at a time."""

from collections.abc import Collection, Iterator, Mapping

from xlabench.analysis.stacks import writes_row
from xlabench.core import Literal, Shape
from xlabench.ir import Body, Editor, Metadata, Node
from xlabench.ir.graph import post_order
from xlabench.ops import Trait
from xlabench.ops.numeric import zeros
from xlabench.passes.loops import WhileLoop, counted_loops, elements_taken


class ScanPair:
    """Brings values of the forward loop's body into the backward loop's, for the iteration that this is undoing."""

    def __init__(self, forward: WhileLoop, backward: WhileLoop, length: int, context: Metadata) -> None:
        self.forward, self.backward, self._length = forward, backward, length
        self.source = body = forward.body
        self.context = forward.node.metadata.within(context)
        invariants = forward.invariants()
        self._invariants = {name: i for name, i in elements_taken(body).items() if i in invariants}
        self.residuals: dict[str, str] = {}
        """Each value that is stacked, and the same in the backward loop."""
        self._rows: tuple[str, str] | None = None
        for value, rows, read in _residuals(forward, backward, length):
            self._rows = self._rows or rows
            if rows == self._rows:
                self.residuals[value] = read
        self._fetched = dict([*self.residuals.items(), *([self._rows] if self._rows else [])])
        # These cost nothing to have again: constants, and parts of what the loop does not change, such as its weights.
        self._free = {*self._invariants, *(self._rows or ())[:1]}
        for node in body.nodes:
            if node.has(Trait.GENERATED | Trait.MOVES_DATA) and self._free.issuperset(node.operands):
                self._free.add(node.name)

    def repeat(self, values: Collection[str], within: Collection[str]) -> dict[str, str]:
        """Compute some values again, from the inputs of a part of the forward body. Gives the names of the copies."""
        names: dict[str, str] = {}
        for name in post_order(values, lambda name: self.source[name].operands if name in within else ()):
            names[name] = self._copy(name, names) if name in within else self._fetch(name)
        return {name: copy for name, copy in names.items() if name in within}

    def _copy(self, name: str, names: Mapping[str, str]) -> str:
        editor, node = self.backward.edit("body"), self.source[name]
        metadata = node.metadata.within(self.context)
        moved = node.with_inputs(names)._replace(metadata=metadata, origin=self.forward.edit("body").origin(node))
        return editor.adopt(moved, at=editor[editor.root]).name

    def _fetch(self, wanted: str) -> str:
        def inputs(name: str) -> tuple[str, ...]:
            is_copied = name in self._free and name not in self._fetched and name not in self._invariants
            return self.source[name].operands if is_copied else ()

        for name in post_order([wanted], inputs):
            if name in self._fetched:
                continue
            if name in self._invariants:
                self._fetched[name] = self.backward.carry(self.forward.initial(self._invariants[name])).name
            else:
                self._fetched[name] = self._copy(name, self._fetched) if name in self._free else self._stack(name)
        return self._fetched[wanted]

    def _stack(self, name: str) -> str:
        """Make it a residual."""
        assert self._rows is not None
        outer, writer, reader = self.forward.editor, self.forward.edit("body"), self.backward.edit("body")
        value, loop = writer[name], self.forward.node
        row, whole = (Shape.array(value.shape.element_type, (n, *value.shape.dimensions)) for n in (1, self._length))
        empty = outer.add("broadcast", [_zero(outer, row, loop)], {"dimensions": ()}, shape=whole, parents=[loop])
        stack, update = self.forward.carry(empty), writer.add("reshape", [value], shape=row, parents=[value])
        place = _place(writer, self._rows[0], row)
        written = writer.add("dynamic-update-slice", [stack, update, *place], parents=[value])
        writer.replace_operand(writer.root, stack.name, written.name)
        stack = self.backward.carry(outer.element(self.forward.node, stack.attrs["index"], loop))
        place = _place(reader, self._rows[1], row)
        read = reader.add("dynamic-slice", [stack, *place], {"dynamic_slice_sizes": row.dimensions}, parents=place[:1])
        return reader.add("reshape", [read], shape=value.shape, parents=[read]).name


def scan_pairs(editor: Editor, context: Metadata) -> Iterator[ScanPair]:
    """`context` is the metadata of the calls around the computation."""
    loops = {loop.name: (loop, trips) for loop, trips in counted_loops(editor) if _can_grow(loop)}
    for backward in (loop for loop, _ in loops.values() if loop.name in editor):
        initial = editor.operands(editor[backward.node.operands[0]])
        for name in dict.fromkeys(name for value in initial for name in value.operands if name in loops):
            forward, length = loops[name]
            if length and name in editor and (pair := ScanPair(forward, backward, length, context)).residuals:
                yield pair


def _can_grow(loop: WhileLoop) -> bool:
    editor, state = loop.editor, loop.editor[loop.node.operands[0]]
    return loop.is_read_by_element and state.opcode == "tuple" and len(editor.users(state.name)) == 1


def _residuals(forward: WhileLoop, backward: WhileLoop, length: int) -> Iterator[tuple[str, tuple[str, str], str]]:
    """Each value that one loop stacks and the other reads, the number of the row in each loop, and what is read."""
    source, target, invariants = forward.body, backward.body, backward.invariants()
    for stack, index in elements_taken(target).items():
        given = backward.initial(index)
        if index not in invariants or given.opcode != "get-tuple-element" or given.operands != (forward.name,):
            continue
        write = source[source[source.root].operands[given.attrs["index"]]]
        if not writes_row(write, source) or write.shape.dimensions[0] != length:
            continue
        row = source[write.operands[1]]
        for read in (target[name] for name in target.users[stack]):
            if read.opcode == "dynamic-slice" and read.shape.compatible(row.shape):
                for value, same in _unpacked(source, row, target, read):
                    yield value, (write.operands[2], read.operands[1]), same


def _unpacked(source: Body, row: Node, target: Body, read: Node) -> Iterator[tuple[str, str]]:
    """The values that were packed into a row, with the same as they are unpacked. An unrolled scan packs several."""
    pending = [(row, read)]
    while pending:
        value, same = pending.pop()
        yield value.name, same.name
        parts = [source[name] for name in value.operands]
        is_joined = value.opcode == "concatenate" and value.shape.dimensions[0] == len(parts) > 1
        is_joined = is_joined and all(part.shape.dimensions[0] == 1 for part in parts)
        for user in (target[name] for name in target.users[same.name]):
            if value.opcode == user.opcode == "reshape" and user.shape.compatible(parts[0].shape):
                pending.append((parts[0], user))
            elif is_joined and user.opcode == "slice" and user.shape.compatible(parts[0].shape):
                pending.append((parts[user.attrs["slice"][0].start], user))


def _zero(editor: Editor, like: Shape, parent: Node) -> Node:
    scalar = Shape.array(like.element_type)
    return editor.constant(Literal(scalar, zeros(scalar)), parents=[parent])


def _place(editor: Editor, number: str, row: Shape) -> list[Node]:
    first = editor[number]
    return [first, *(_zero(editor, first.shape, first) for _ in range(row.rank - 1))]
