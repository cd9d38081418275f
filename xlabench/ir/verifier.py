"""Checks that a module is a valid program."""

from collections.abc import Mapping

from xlabench.core import Shape, ShapeError
from xlabench.ir.graph import Body, Node
from xlabench.ir.module import Module
from xlabench.ir.printer import abridged, node_text


class VerificationError(ShapeError):
    """An invalid instruction. The parser uses its names to point at the text."""

    def __init__(self, cause: str, body_name: str, node: Node) -> None:
        super().__init__(cause, body_name, node)
        self.cause, self.body_name, self.node = cause, body_name, node

    def __str__(self) -> str:
        return f"in {self.body_name}: {self.cause}\n  {abridged(node_text(self.node._replace(extras=())))}"


def verify(module: Module, *, since: Module | None = None) -> None:
    """Raise on the first fault. Given a module known to be valid, look only at what differs from it."""
    known = since.bodies if since else {}
    retyped: set[str] = set()
    earlier: dict[str, Body] = {}
    for body in module.bodies.values():
        old = known.get(body.name)
        suspect = any(name in retyped or name not in earlier for name in body.callees)
        if old is not body or suspect:
            _verify_body(body, earlier, old.by_name if old and not suspect else {})
            if old is None or old.program_shape != body.program_shape:
                retyped.add(body.name)
        earlier[body.name] = body
    stated, actual = module.signature, module.entry_body.program_shape
    if not Shape.tuple_of((*stated.parameters, stated.result)).compatible(
        Shape.tuple_of((*actual.parameters, actual.result))
    ):
        raise ShapeError(f"the module's signature is {stated}, but {module.entry_name} is {actual}")


def _verify_body(body: Body, bodies: Mapping[str, Body], valid: Mapping[str, Node]) -> None:
    defined: set[str] = set()
    reshaped: set[str] = set()
    for node in body.nodes:
        old = valid.get(node.name)
        try:
            if node.name in defined:
                raise ShapeError(f"%{node.name} is defined twice")
            for name in node.operands + node.control:
                if name not in defined:
                    raise ShapeError(f"%{name} is not defined before its use")
            if old is not node or not reshaped.isdisjoint(node.operands):
                _verify_node(node, body, bodies)
                if old is None or old.shape is not node.shape:
                    reshaped.add(node.name)
        except ShapeError as error:
            raise VerificationError(str(error), body.name, node) from None
        defined.add(node.name)
    if body.root not in defined:
        raise ShapeError(f"the root of {body.name}, %{body.root}, is not defined")
    for number, parameter in enumerate(body.parameters):
        if parameter.attrs["number"] != number:
            raise VerificationError(f"parameters must count from 0, so this should be {number}", body.name, parameter)


def _verify_node(node: Node, body: Body, bodies: Mapping[str, Body]) -> None:
    op = node.op
    if op is None:
        return
    for name in node.callees:
        if name not in bodies:
            raise ShapeError(f"the computation %{name} is not defined before its use")
    inferred = op.result_shape(body.site(node, bodies))
    # As in XLA before float normalization, an instruction may round to another float type than its operands'.
    if not inferred.compatible(node.shape, ignore_precision=True):
        raise ShapeError(f"{node.opcode} gives {inferred.text(layout=False)}, not {node.shape.text(layout=False)}")
