"""How often a counted loop runs."""

import re
from collections.abc import Mapping

from xlabench.core.integers import ceil_div
from xlabench.core.physical import integer_range
from xlabench.ir import Body, Node
from xlabench.ops import Trait

_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE"}
_SIGNS = {"add": 1, "subtract": -1}


def expected_trip_count(loop: Node, caller: Body, bodies: Mapping[str, Body]) -> int | None:
    """For figures, which may also go by XLA's note on the loop. No pass may, since an edit can leave that stale."""
    counted = trip_count(loop, caller, bodies)
    noted = re.search(r"known_trip_count\W+n\W+(\d{1,18})", loop.extra("backend_config") or "")
    return int(noted[1]) if counted is None and noted else counted


def trip_count(loop: Node, caller: Body, bodies: Mapping[str, Body]) -> int | None:
    """The iterations of a `while` that steps an integer by a constant from one constant to another, else None."""
    condition, body = bodies[loop.attrs["condition"]], bodies[loop.attrs["body"]]
    state, root = caller.through(loop.operands[0], "copy"), body[body.root]
    test, operands = _operation(condition, condition.root, bodies)
    direction = test.attrs.get("direction")
    if not state.opcode == root.opcode == "tuple" or direction not in _MIRRORED:
        return None
    if _integer(operands[0]) is not None:
        operands, direction = operands[::-1], _MIRRORED[direction]
    if (index := _state_index(operands[0], condition)) is None:
        return None
    update, terms = _operation(body, root.operands[index], bodies)
    if update.has(Trait.COMMUTATIVE) and _integer(terms[0]) is not None:
        terms = terms[::-1]
    if update.opcode not in _SIGNS or _state_index(terms[0], body) != index:
        return None
    start, stop, step = map(_integer, (caller.through(state.operands[index], "copy"), operands[1], terms[1]))
    if start is None or stop is None or step is None:
        return None
    step, sign = step * _SIGNS[update.opcode], 1 if direction[0] == "L" else -1
    if step * sign <= 0:
        return None
    count = max(0, ceil_div(stop - start + (sign if direction[1] == "E" else 0), step))
    low, high = integer_range(update.shape.element_type)
    return count if low <= start + count * step <= high else None


def _operation(body: Body, name: str, bodies: Mapping[str, Body]) -> tuple[Node, list[Node]]:
    """An instruction and its operands, seen through copies and through a fusion of one operation."""
    node = body.through(name, "copy")
    operands = [body.through(operand, "copy") for operand in node.operands]
    if node.opcode != "fusion":
        return node, operands
    inner = bodies[node.attrs["calls"]]
    inside = [inner[operand] for operand in inner[inner.root].operands]
    if any(not each.has(Trait.GIVEN) for each in inside):
        return node, operands
    return inner[inner.root], [operands[n.attrs["number"]] if n.opcode == "parameter" else n for n in inside]


def _state_index(node: Node, body: Body) -> int | None:
    return node.attrs.get("index") if node.operands == (body.parameters[0].name,) else None


def _integer(node: Node) -> int | None:
    literal = node.attrs.get("value")
    return int(literal.value) if literal is not None and node.shape.element_type.is_integer else None
