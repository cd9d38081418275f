"""Which instructions a kernel can hold, and which are cheap enough to compute twice."""

from typing import NamedTuple

from xlabench.analysis.aliasing import WIDE_CONCATENATE
from xlabench.core import Shape
from xlabench.ir import Editor, Node
from xlabench.ops import Trait
from xlabench.ops.custom.special import SPECIAL_FUNCTIONS

ONLY_AS_ROOT = Trait.UPDATES | Trait.SCATTERS
_FUSIBLE = Trait.ELEMENTWISE | Trait.MOVES_DATA | Trait.GENERATED | Trait.REDUCTION | ONLY_AS_ROOT
_COSTLY = Trait.REDUCTION | Trait.TRANSCENDENTAL
_MOST_REPEATED_WEIGHT = 8


def _is_special_function(node: Node) -> bool:
    return node.attrs.get("custom_call_target") in SPECIAL_FUNCTIONS


def weight(node: Node) -> int:
    """Roughly the instructions that one element takes."""
    if node.has(Trait.FREE_WHEN_FUSED):
        return 0
    if node.has(_COSTLY) or _is_special_function(node):
        return 16
    return 4 if node.has(Trait.DIVIDES) or node.opcode in ("gather", "concatenate") else 1


def _is_plain(shape: Shape) -> bool:
    return shape.element_type.bits > 0 and shape.size > 0 and (shape.layout is None or shape.layout.is_permutation)


def obstacle(editor: Editor, node: Node, extra: Trait = Trait.NONE) -> str | None:
    """Why an instruction can be in no fusion."""
    if node.opcode == "parameter":
        return "it is a parameter, so it is in memory already"
    if not node.has(_FUSIBLE | extra) and not _is_special_function(node):
        return f"a {node.opcode} is not a loop over elements"
    if node.opcode == "constant" and (node.shape.size > 1 or node.is_elided):
        return "it is an array constant, so it is in memory already"
    if node.opcode == "concatenate" and len(node.operands) > WIDE_CONCATENATE:
        return "it has too many operands for one kernel"
    if editor.is_fixed(node):
        return "its layout is pinned" if node.pinned else "it has a side effect, a control edge or a dynamic size"
    shapes = node.shape.arrays + [editor.nodes[name].shape for name in node.operands]
    if not all(map(_is_plain, shapes)):
        return "it has an empty array, a token or a layout that is not dense"
    return None


def reorders(editor: Editor, node: Node) -> bool:
    """Whether it changes which dimension is contiguous in memory."""
    if node.opcode not in ("copy", "transpose"):
        return False
    source, order = editor[node.operands[0]].shape, node.attrs.get("dimensions") or range(node.shape.rank)
    before = [d for d in source.minor_to_major if source.dimensions[d] > 1]
    after = [order[d] for d in node.shape.minor_to_major if node.shape.dimensions[d] > 1]
    return before[:1] != after[:1]


class Cone(NamedTuple):
    """What computing an instruction once more would take: arithmetic, and the bytes read from each array."""

    weight: int
    reads: dict[str, int]


def worth_repeating(editor: Editor, fusible: set[str]) -> dict[str, int]:
    """The instructions that cost less to compute again than to write and read back, each with that weight."""
    cones: dict[str, Cone] = {}
    cheap = {}
    for node in editor:
        if node.name not in fusible or node.has(ONLY_AS_ROOT):
            continue
        total = weight(node)
        reads: dict[str, int] = {}
        for operand in editor.operands(node):
            inlined = operand.name in cheap or (operand.name in cones and len(editor.users(operand.name)) == 1)
            if inlined and not (node.opcode == "broadcast" and cones[operand.name].weight):
                total += cones[operand.name].weight
                reads |= cones[operand.name].reads
            else:
                reads[operand.name] = min(operand.shape.size, node.shape.size) * operand.shape.element_type.byte_size
        # Past the limit only the weight matters, which keeps a long chain linear.
        is_light = total <= _MOST_REPEATED_WEIGHT
        cones[node.name] = Cone(total, reads if is_light else {})
        if (is_light and sum(reads.values()) < 2 * node.shape.byte_size) or not node.operands:
            cheap[node.name] = total
    return cheap
