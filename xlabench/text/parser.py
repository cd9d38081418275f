"""The grammar of HLO text. The op records say how to read each attribute."""

import re
from typing import Any

from xlabench.core import Error, ProgramShape, Shape
from xlabench.core.literal_text import parse_literal
from xlabench.ir import Body, Module, Node, VerificationError, verify
from xlabench.ir.provenance import FrameTables
from xlabench.ops import find_op
from xlabench.ops.attributes import CALLEES, INT, Codec
from xlabench.text.scanner import Scanner

_KEY = re.compile(r",\s*([\w.\-]+)\s*=")
_ROOT = re.compile(r"ROOT\s")
_ENTRY = re.compile(r"ENTRY\s")
_SHAPE_AHEAD = re.compile(r"(?=\(|\w+\[)")
_FRAME_TABLES = re.compile(r"(?:(?:FileNames|FunctionNames|FileLocations|StackFrames)\s*\n(?:\s*\d+ .*\n)*\s*)+")


class Parser(Scanner):
    def __init__(self, text: str, file_name: str) -> None:
        super().__init__(text, file_name)
        self._starts: dict[tuple[str, str], int] = {}

    def module(self, check: bool) -> Module:
        name = self.name("the module's name") if self.take("HloModule") else None
        header = dict(self._attributes())
        signature = header.pop("entry_computation_layout", None)
        frames = self.match(_FRAME_TABLES)
        bodies: dict[str, Body] = {}
        entry = None
        while not self.at_end() or not bodies:
            is_entry = self.match(_ENTRY)
            body = self._body()
            bodies[body.name] = body
            entry = body.name if is_entry else entry
        entry = entry or next(reversed(bodies))
        module = Module(
            name or f"module_{entry}",
            bodies,
            entry,
            ProgramShape.parse(signature[1:-1]) if signature else None,
            tuple(header.items()),
            FrameTables(frames[0].strip() if frames else ""),
        )
        try:
            if check:
                verify(module)
        except VerificationError as error:
            self.fail(error.cause, self._starts[error.body_name, error.node.name])
        return module

    def _body(self) -> Body:
        name = self.name("a computation")
        if self.sees("("):  # The signature repeats what the parameters and the root say.
            self.balanced()
            self.expect("->")
            self.shape()
        self.expect("{")
        nodes: list[Node] = []
        root = None
        while not (nodes and self.take("}")):
            start = self.position
            is_root = self.match(_ROOT)
            nodes.append(self._node(start))
            self._starts[name, nodes[-1].name] = start
            root = nodes[-1].name if is_root else root
        return Body(name, tuple(nodes), root or nodes[-1].name, tuple(self._attributes()))

    def _node(self, start: int) -> Node:
        name = self.name("an instruction")
        self.expect("=")
        shape = self.shape()
        opcode = self.name("an opcode")
        op = find_op(opcode)
        operands, attrs = self._parentheses(opcode, shape)
        extras, control = [], ()
        for key, text in self._attributes():
            if op and key in op.attributes:
                attrs[key] = self._decode(key, text, op.attributes[key].codec, start)
            elif key == "control-predecessors":
                control = self._decode(key, text, CALLEES, start)
            else:
                extras.append((key, text))
        try:
            return Node(name, opcode, shape, operands, op.complete(attrs) if op else {}, tuple(extras), control)
        except Error as error:
            self.fail(str(error), start)

    def _parentheses(self, opcode: str, shape: Shape) -> tuple[tuple[str, ...], dict[str, Any]]:
        start = self.position
        if opcode == "parameter":
            return (), {"number": self._decode("a parameter", self.balanced()[1:-1], INT, start)}
        if opcode == "constant":
            text = self.balanced()[1:-1]
            try:
                return (), {"value": None if "..." in text else parse_literal(text, shape)}
            except Error as error:
                self.fail(str(error), start)
        self.expect("(")
        operands: list[str] = []
        while not self.take(")"):
            if operands:
                self.expect(",")
            if self.match(_SHAPE_AHEAD):
                self.shape()
            operands.append(self.name("an operand"))
        return tuple(operands), {}

    def _attributes(self) -> list[tuple[str, str]]:
        pairs = []
        while key := self.match(_KEY):
            pairs.append((key[1], self.balanced()))
        return pairs

    def _decode(self, key: str, text: str, codec: Codec, position: int) -> Any:
        try:
            return codec.parse(text)
        except ValueError:
            self.fail(f"{key} needs {codec.expects}, got {text[:60]}", position)
