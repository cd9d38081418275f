"""What must hold of a module after layout assignment."""

from xlabench.ir import verify
from xlabench.ops import Trait


def with_opcode(module, opcode):
    return [each for part in module.computations for each in part.instructions if each.opcode == opcode]


def copied_bytes(module):
    return sum(copy.shape.byte_size for copy in with_opcode(module, "copy"))


def assert_layouts_agree(module):
    """No layout changes silently: not at a tuple, a call, a loop, a branch, an elementwise op or the signature."""
    verify(module)
    assert module.entry_body.program_shape == module.signature
    pending = [module.entry]
    while pending:
        for each in pending.pop().instructions:
            shapes = tuple(operand.shape for operand in each.operands)
            callees = [callee.body.program_shape for callee in each.called_computations]
            if each.opcode == "tuple":
                assert each.shape.elements == shapes, each
            elif each.opcode == "get-tuple-element":
                assert each.shape == shapes[0].elements[each.attributes["index"]], each
            elif each.opcode == "call":
                assert (callees[0].parameters, callees[0].result) == (shapes, each.shape), each
            elif each.opcode == "while":
                condition, body = callees
                assert {*shapes, *condition.parameters, *body.parameters, body.result} == {each.shape}, each
            elif each.opcode == "conditional":
                assert [(*c.parameters, c.result) for c in callees] == [(s, each.shape) for s in shapes[1:]], each
            elif each.node.has(Trait.ELEMENTWISE) and each.opcode != "copy":
                assert all(s.layout == each.shape.layout for s in shapes if s.rank == each.shape.rank), each
            if each.opcode in ("call", "while", "conditional"):
                pending += each.called_computations
