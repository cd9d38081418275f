"""The grammar of HLO text. The op records say how to read each attribute."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from xlabench.core import Error, ProgramShape, Shape, ShapeError, did_you_mean
from xlabench.core.errors import MAX_NESTING
from xlabench.core.literal_text import parse_literal
from xlabench.core.shape import SPACE, without_comments
from xlabench.ir import Body, Module, Node, Sharding, VerificationError, verify
from xlabench.ir.graph import CALLEE_KEYS, CycleError, Namer, post_order
from xlabench.ir.metadata import NO_METADATA, FrameTables, Metadata
from xlabench.ir.printer import PIN_MARK
from xlabench.ir.verifier import result_shape
from xlabench.ops import Op, Site, Trait, find_op, opcodes_with
from xlabench.ops.attributes import CALLEES, INLINE, Codec
from xlabench.ops.misspellings import intended_attribute, intended_header_key
from xlabench.ops.record import opcode_hint
from xlabench.text.dialects import ascending_comparator, modern_form, send_shape, unlisted_body
from xlabench.text.scanner import NAME, Scanner

_MAX_INFERRED_TEXT = 100_000
_HEADER = re.compile(rf"HloModule(?![\w.\-]){SPACE}")
_ENTRY = re.compile(rf"ENTRY(?![\w.\-]){SPACE}")
_FRAME_TABLES = re.compile(
    rf"((?:(?:FileNames|FunctionNames|FileLocations|StackFrames)(?=\s)(?!\s*+[({{])(?:\s++\d++[^\n]*+)*+\s*+)++){SPACE}"
)
_DEFINITION = re.compile(rf"(ROOT\s{SPACE})?%?({NAME}){SPACE}={SPACE}")
_ANY_COMPUTATION = re.compile(rf"ENTRY|\{{\s*+(?:/[/*]|ROOT\s|%?{NAME}\s*+=)")
_OPCODE = re.compile(rf"(?!b\(\w+\[)([a-z][a-z0-9_\-]*+){SPACE}\({SPACE}")
_SHAPE_AHEAD = re.compile(r"(?=\(|(?:b\()?\w++ ?\[)")
_PLAIN_OPERANDS = re.compile(rf"((?:%?{NAME}(?:, ?(?!\))|(?=\))))*+)\){SPACE}")
_TUPLE_INDEX = re.compile(rf"#([0-9]{{1,9}}){SPACE}")
_KEY = re.compile(rf",{SPACE}({NAME}){SPACE}={SPACE}")
_LONE_SHAPE = re.compile(r"\w+\[[^\]]*\](?:\{[^{}]*\})?")
_NO_LAYOUT = re.compile(r"[\d?]\](?!\{)")
_GIVEN = opcodes_with(Trait.GIVEN)
_COMMON_KEYS = {"metadata", "sharding"}
_MESH_AXES = re.compile(r"(?:,\s*device_ids=[^{}]*+)?(?=\{)")
_INLINE_BODY = re.compile(rf"(?=\{{{SPACE}(?:ROOT\s{SPACE})?%?{NAME}{SPACE}=)")


@dataclass
class _OpenComputation:
    """A computation while it is being read."""

    name: str | None = None
    """None for one written in place, which is named once it ends, as XLA does."""
    is_fragment: bool = False
    """Whether it is bare instructions, in which an undefined operand with a stated shape becomes a parameter."""
    nodes: dict[str, Node] = field(default_factory=dict)
    starts: dict[str, int] = field(default_factory=dict)
    stated_operands: list[tuple[str, Shape, int]] = field(default_factory=list)
    tuple_elements: dict[tuple[str, int], str] = field(default_factory=dict)
    in_order: bool = True


class Parser(Scanner):
    """With `check` off, it asks only that the syntax is right and that names refer to something, without cycles."""

    def __init__(self, text: str, file_name: str, check: bool) -> None:
        super().__init__(text, file_name)
        self._check = check
        self._bodies: dict[str, Body] = {}
        self._starts: dict[str, dict[str, int]] = {}
        self._decoded: dict[tuple[object, str], Any] = {}
        self._frames = FrameTables()
        self._metadata = cache(lambda text: Metadata.parse(text, self._frames))
        self._sharding = cache(Sharding)
        self._depth = 0
        self._has_header = self._has_signature = False

    @cached_property
    def _namer(self) -> Namer:
        """Names for what the text leaves unnamed, unlike any word in it."""
        return Namer(re.findall(r"[\w.\-]+", self.text))

    def module(self) -> Module:
        start, name, header = self.position, None, {}
        if self.match(_HEADER):
            name = self.name("the module's name")
            self.take(":")
            header = self._attributes()
            self._has_header, self._has_signature = True, "entry_computation_layout" in header
            if self._check and not self._has_signature:
                self._refuse_misspelt("the module", header, intended_header_key, start)
        elif not (_DEFINITION.match(self.text, start) or _ANY_COMPUTATION.search(self.text)):
            self.fail("this is not HLO text: it has no HloModule line and no instruction")
        signature = self._signature(header.pop("entry_computation_layout", None), start)
        if frames := self.match(_FRAME_TABLES):
            self._frames = FrameTables("\n".join(map(str.strip, frames[1].strip().split("\n"))))
        entry = self._computations()
        name, bodies = name or f"module_{entry}", self._callees_first()
        module = Module(name, bodies, entry, signature, tuple(header.items()), self._frames)
        try:
            if self._check:
                verify(module)
        except VerificationError as error:
            self.fail(error.cause, self._starts.get(error.body_name, {}).get(error.node.name, start))
        except Error as error:
            self.fail(str(error), start)
        return module

    def _signature(self, text: str | None, position: int) -> ProgramShape | None:
        try:
            return None if text is None else ProgramShape.parse(without_comments(text[1:-1]))
        except Error as error:
            self.fail(f"in entry_computation_layout: {error}", position)

    def _computations(self) -> str:
        """Read them all, and give the entry's name."""
        entry = last = ""
        while not (last and self.at_end()):
            start = self.position
            if self.match(_HEADER):
                self.fail("a second module starts here; give each its own file or string", start)
            is_entry = self.match(_ENTRY)
            if is_entry and entry:
                self.fail(f"a module has one ENTRY, and that is already %{entry}", start)
            if not (entry or is_entry) and _DEFINITION.match(self.text, start):
                last = self._instructions(_OpenComputation(self._namer.fresh("main"), is_fragment=True)).name
            else:
                last = self._computation()
            entry = last if is_entry else entry
        return entry or last

    def _computation(self) -> str:
        start = self.position
        name, result = self.name("a computation"), None
        if name in self._bodies:
            self.fail(f"the computation %{name} is defined twice", start)
        if self.take("("):  # The parameters' own lines say the same again.
            self.parenthesized()
            self.expect("->")
            result = self.shape()
        self.expect("{")
        body = self._instructions(_OpenComputation(name))
        actual = body[body.root].shape
        if self._check and result and not result.compatible(actual):
            self.fail(f"%{name} is declared to give {result.text(layout=False)}, but its root is {actual}", start)
        if extras := self._attributes():
            self._bodies[name] = Body(name, body.nodes, body.root, tuple(extras.items()))
        return name

    def _instructions(self, scope: _OpenComputation) -> Body:
        root = name = ""
        while not (name and (self.at_end() if scope.is_fragment else self.take("}"))):
            start = self.position
            head = self.match(_DEFINITION) or self.missing("an instruction or '}'" if name else "an instruction")
            name = head[2]
            if head[1] and root:
                self.fail(f"a computation has one ROOT, and that is already %{root}", start)
            root = name if head[1] else root
            self._instruction(scope, name, start)
        self._check_stated_operands(scope)
        if scope.is_fragment and not self._bodies:
            self._supply_fusion_bodies(scope)
        body = Body(scope.name or self._namer.fresh("_"), self._operands_first(scope), root or name)
        self._bodies[body.name], self._starts[body.name] = body, scope.starts
        return body

    def _instruction(self, scope: _OpenComputation, name: str | None, start: int) -> str:
        """Read what follows `=`. An instruction nested in an operand list has no name and no attributes."""
        shape, pinned, shape_start = None, False, self.position
        if not (call := self.match(_OPCODE)):
            shape = self.shape()
            pinned = self.text.endswith(f"{PIN_MARK} ", start, self.position)
            call = self.match(_OPCODE) or self.missing("an opcode and its operands")
        opcode, attrs = call[1], {}
        operands: tuple[str, ...] = ()
        if opcode in _GIVEN:
            attrs = self._inline_value(opcode, shape or self.fail(f"a {opcode} needs its shape stated", start))
        else:
            operands = self._operands(scope)
        opcode, written = modern_form(opcode, self._attributes() if name else {})
        if opcode == "sort" and operands and "to_apply" not in written:
            comparator = ascending_comparator(self._namer.fresh("ascending"), self._shapes(scope, operands, start))
            self._bodies[comparator.name], written["to_apply"] = comparator, f"%{comparator.name}"
        control = ()
        if "control-predecessors" in written:
            control = self._decode("control-predecessors", written.pop("control-predecessors"), CALLEES, start)
        if op := find_op(opcode):
            self._take_known(op, written, attrs, start)
        is_suspect = self._check and not (op and written.keys() <= _COMMON_KEYS)
        if is_suspect and not self._looks_printed(self.text[start:shape_start], self.text[shape_start : call.start()]):
            if op:
                self._refuse_misspelt(opcode, written, lambda key: intended_attribute(key, op.attributes), start)
            elif hint := opcode_hint(opcode):
                self.fail(f"there is no opcode {opcode!r}{hint}", call.start())
        if shape is None:
            shape = self._infer(opcode, Site(self._shapes(scope, operands, start), attrs, None, self._bodies), start)
        if opcode == "send" and operands and operands[0] in scope.nodes:
            shape = send_shape(shape, scope.nodes[operands[0]].shape)
        name = name or self._namer.fresh(f"{opcode}.anon")
        metadata = self._metadata(written.pop("metadata")) if "metadata" in written else NO_METADATA
        sharding = self._sharding(written.pop("sharding")) if "sharding" in written else None
        node = Node(name, opcode, shape, operands, attrs, tuple(written.items()), control, pinned, metadata, sharding)
        self._define(scope, node, start)
        return name

    def _looks_printed(self, definition: str, shape: str) -> bool:
        """Whether XLA or xlabench may have written an instruction. They state each layout, and a signature or a `%`."""
        if not shape or _NO_LAYOUT.search(shape):
            return False
        return self._has_signature or ("%" in definition and (self._has_header or "{" in shape))

    def _refuse_misspelt(
        self, owner: str, keys: Iterable[str], intended: Callable[[str], str | None], start: int
    ) -> None:
        for key in keys:
            if suggestion := intended(key):
                place = re.compile(rf"\b{re.escape(key)}\s*=").search(self.text, start, self.position)
                cause = f"{owner} has no attribute {key!r}; did you mean {suggestion!r}?"
                self.fail(cause, place.start() if place else start)

    def _define(self, scope: _OpenComputation, node: Node, start: int) -> None:
        if node.name in scope.nodes:
            first = self.text.count("\n", 0, scope.starts[node.name]) + 1
            self.fail(f"%{node.name} is defined twice, first on line {first}", start)
        for name in node.operands + node.control:
            if name not in scope.nodes:
                scope.in_order = False
        scope.nodes[node.name], scope.starts[node.name] = node, start

    def _inline_value(self, opcode: str, shape: Shape) -> dict[str, Any]:
        start, text = self.position, self.parenthesized()
        if opcode == "parameter":
            number = without_comments(text).strip()
            if not number.isdecimal() or len(number) > 9:
                self.fail(f"a parameter needs its number, got {number[:40]!r}", start)
            return {"number": int(number)}
        if "..." in text and without_comments(text).strip("{}() \n") == "...":
            return {"value": None}
        if (shape, text) not in self._decoded:
            try:
                self._decoded[shape, text] = parse_literal(text, shape)
            except Error as error:
                self.fail(str(error), start)
        return {"value": self._decoded[shape, text]}

    def _operands(self, scope: _OpenComputation) -> tuple[str, ...]:
        if plain := self.match(_PLAIN_OPERANDS):
            return tuple(plain[1].replace("%", "").replace(",", " ").split())
        operands: list[str] = []
        while self._list_goes_on(operands, ")"):
            operands.append(self._operand(scope))
        return tuple(operands)

    def _operand(self, scope: _OpenComputation) -> str:
        start = self.position
        stated = self.shape() if self.match(_SHAPE_AHEAD) else None
        if self.match(_OPCODE):
            self.position = start
            self._descend()
            name = self._instruction(scope, None, start)
            self._depth -= 1
            return name
        name = self.name("an operand")
        while index := self.match(_TUPLE_INDEX):
            name = self._tuple_element(scope, name, int(index[1]), start)
        if stated:
            scope.stated_operands.append((name, stated, start))
        return name

    def _tuple_element(self, scope: _OpenComputation, operand: str, index: int, start: int) -> str:
        """The instruction that `%operand#index` stands for."""
        if (operand, index) not in scope.tuple_elements:
            opcode, attrs = "get-tuple-element", {"index": index}
            shape = self._infer(opcode, Site(self._shapes(scope, (operand,), start), attrs, None, {}), start)
            name = scope.tuple_elements[operand, index] = self._namer.fresh(f"{operand}_{index}")
            self._define(scope, Node(name, opcode, shape, (operand,), attrs), start)
        return scope.tuple_elements[operand, index]

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING:
            self.fail(f"instructions are nested more than {MAX_NESTING} deep")

    def _attributes(self) -> dict[str, str]:
        """The text of each, or the name given to a computation that is written in its place."""
        written: dict[str, str] = {}
        while match := self.match(_KEY):
            key, start = match[1], self.position
            if key in written:
                self.fail(f"the attribute {key} is given twice", match.start(1))
            text = self._callees() if key in CALLEE_KEYS else self.value()
            if key == "literal" and _LONE_SHAPE.fullmatch(text):
                text += f" {self.value()}"
            elif key == "replica_groups" and "mesh[" in text and (axes := self.match(_MESH_AXES)):
                text = self.text[start : axes.end()] + self.value()
            written[key] = text
        return written

    def _callees(self) -> str:
        if self.match(_INLINE_BODY) or not self.take("{"):
            return self._callee()
        names: list[str] = []
        while self._list_goes_on(names, "}"):
            names.append(self._callee())
        return "{" + ", ".join(names) + "}"

    def _callee(self) -> str:
        if not self.take("{"):
            return "%" + self.name("a computation's name")
        self._descend()
        body = self._instructions(_OpenComputation())
        self._depth -= 1
        return f"%{body.name}"

    def _list_goes_on(self, items: list[str], closing: str) -> bool:
        if self.take(closing):
            return False
        if items and not self.take(","):
            self.missing(f"',' or {closing!r}")
        return True

    def _take_known(self, op: Op, written: dict[str, str], attrs: dict[str, Any], start: int) -> None:
        """Move the attributes that an op's record names from text to values. The verifier reports missing ones."""
        for key, attribute in op.attributes.items():
            if attribute.codec is INLINE:
                continue
            attrs[key] = attribute.default
            if key in written:
                try:
                    attrs[key] = self._decode(key, written[key], attribute.codec, start)
                    del written[key]
                except Error:
                    if self._check:
                        raise

    def _decode(self, key: str, text: str, codec: Codec, start: int) -> Any:
        if (codec, text) not in self._decoded:
            try:
                self._decoded[codec, text] = codec.parse(text if '"' in text else without_comments(text))
            except (ValueError, LookupError, TypeError, Error):
                where = self.text.find(key, start, self.position) if self._check else start
                self.fail(f"{key} needs {codec.expects}, got {text[:60]}", max(where, start))
        return self._decoded[codec, text]

    def _shapes(self, scope: _OpenComputation, operands: tuple[str, ...], start: int) -> tuple[Shape, ...]:
        for name in operands:
            if name not in scope.nodes:
                self.fail(f"%{name} is not defined before its use{did_you_mean(name, scope.nodes)}", start)
        return tuple(scope.nodes[name].shape for name in operands)

    def _infer(self, opcode: str, site: Site, start: int) -> Shape:
        """A result shape that the text leaves out, in the layout that XLA would give it."""
        op = find_op(opcode) or self.fail(f"the unknown opcode {opcode} needs its result shape stated", start)
        try:
            for name in Node("", opcode, Shape.token(), attrs=site.attrs).callees:
                if name not in site.callees:
                    raise ShapeError(f"the computation %{name} is not defined before its use")
            shape = result_shape(op, site)
            if shape.is_tuple:  # Tuples of tuples could outgrow every limit that a written shape must keep.
                if len(text := str(shape)) > len(self.text) + _MAX_INFERRED_TEXT:
                    raise ShapeError("this tuple is too large to have its shape left out")
                Shape.parse(text)
        except Error as error:
            self.fail(str(error), start)
        if opcode == "transpose" and site.operands[0].is_dense:
            return site.operands[0].transposed(site["dimensions"])
        return shape

    def _check_stated_operands(self, scope: _OpenComputation) -> None:
        count = sum(node.opcode == "parameter" for node in scope.nodes.values()) if scope.is_fragment else 0
        for name, stated, start in scope.stated_operands:
            if node := scope.nodes.get(name):
                if self._check and not stated.compatible(node.shape):
                    self.fail(f"%{name} is {node.shape.text(layout=False)}, not {stated.text(layout=False)}", start)
            elif scope.is_fragment:
                self._define(scope, Node.parameter(name, stated, count), start)
                count += 1

    def _supply_fusion_bodies(self, scope: _OpenComputation) -> None:
        for node in scope.nodes.values():
            if node.opcode == "fusion" and isinstance(name := node.attrs["calls"], str):
                name = self._namer.fresh(name) if name in self._bodies else name
                operands = self._shapes(scope, node.operands, scope.starts[node.name])
                self._bodies[name] = unlisted_body(name, operands, node.shape)
                scope.nodes[node.name] = node._replace(attrs={**node.attrs, "calls": name})

    def _operands_first(self, scope: _OpenComputation) -> tuple[Node, ...]:
        nodes = scope.nodes
        if scope.in_order:
            return tuple(nodes.values())
        for node in nodes.values():
            self._shapes(scope, node.operands + node.control, scope.starts[node.name])
        try:
            return tuple(nodes[name] for name in post_order(nodes, lambda n: nodes[n].operands + nodes[n].control))
        except CycleError as error:
            self.fail(str(error), scope.starts[error.name])

    def _callees_first(self) -> dict[str, Body]:
        bodies = self._bodies

        def call_site(caller: str, callee: str) -> int:
            return next(self._starts[caller][node.name] for node in bodies[caller].nodes if callee in node.callees)

        for body in bodies.values():
            for name in body.callees:
                if name not in bodies:
                    cause = f"the computation %{name[:80]} is not defined{did_you_mean(name, bodies)}"
                    self.fail(cause, call_site(body.name, name))
        try:
            return {name: bodies[name] for name in post_order(bodies, lambda name: bodies[name].callees)}
        except CycleError as error:
            cause = f"this calls %{error.name} from within itself, and HLO has no recursion"
            self.fail(cause, call_site(error.through, error.name))
