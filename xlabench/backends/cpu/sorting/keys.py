"""Recognises a comparator that orders by keys, and turns those into unsigned words that sort the same way."""

from xlabench.core import ElementType
from xlabench.kernels.expr import Expr, Graph, reachable
from xlabench.kernels.scalar import total_order_key, unsigned

_U32 = ElementType.U32


def comparator_words(graph: Graph, less: Expr) -> list[Expr] | None:
    """The words of the left element's keys, the most significant first. Even arguments are left and odd ones right."""
    words: list[Expr] = []
    rest: Expr | None = less
    while rest:
        test, rest = _first_test(rest)
        if test.op != "compare" or test.data not in ("LT", "GT"):
            return None
        pairs = [(test.args, test.data == "GT"), (test.args[::-1], test.data == "LT")]
        found = [(left, descends) for (left, right), descends in pairs if _mirrored(graph, left) is right]
        if not found:
            return None
        words += key_words(graph, *found[0])
    return words


def _first_test(less: Expr) -> tuple[Expr, Expr | None]:
    """A lexicographic comparison's first test, and what decides if that is a tie."""
    options = []
    if less.op == "or":
        for test, tie in (less.args, less.args[::-1]):
            if tie.op == "and":
                options += [("EQ", equal, test, rest) for equal, rest in (tie.args, tie.args[::-1])]
    elif less.op == "select":
        condition, on_true, on_false = less.args
        options += [("EQ", condition, on_false, on_true), ("NE", condition, on_true, on_false)]
    for direction, equal, test, rest in options:
        if equal.op == "compare" and equal.data == direction and set(equal.args) == set(test.args):
            return test, rest
    return less, None


def _mirrored(graph: Graph, key: Expr) -> Expr | None:
    """The same function of the right element, for a function of the left one alone."""
    arguments = [expr for expr in reachable([key]) if expr.op == "argument"]
    if any(argument.data % 2 for argument in arguments):
        return None
    rights = {left: graph.make("argument", left.type, data=left.data + 1) for left in arguments}
    return graph.rewriter([key], replacements=rights).expr(key)


def key_words(graph: Graph, key: Expr, descends: bool) -> list[Expr]:
    if key.type.is_float:
        # Adding zero makes the two zeros one.
        key = total_order_key(graph, graph.make("add", key.type, key, graph.constant(key.type, 0)))
    type_ = unsigned(key.type.bits)
    bits = graph.reinterpret(key, type_) if key.type.is_integer else graph.convert(key, type_)
    flips = (key.type.is_signed << type_.bits - 1) ^ ((1 << type_.bits) - 1) * descends
    if flips:
        bits = graph.make("xor", type_, bits, graph.constant(type_, flips))
    high = [graph.make("shift-right-logical", type_, bits, graph.constant(type_, 32))] if type_.bits > 32 else []
    return [graph.convert(word, _U32) for word in (*high, bits)]
