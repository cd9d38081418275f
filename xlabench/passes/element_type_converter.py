from dataclasses import dataclass

from xlabench.core import ElementType, Error, Shape
from xlabench.ir import Editor, ModuleEditor, Node
from xlabench.ops import Trait
from xlabench.passes.base import Pass
from xlabench.passes.retyping import Retyper, swapped, types_in

_KEEPS_TYPES = Trait.FIXED_TYPES | Trait.FORWARDS | Trait.TRANSFERS | Trait.ASYNCHRONOUS


@dataclass(frozen=True)
class ElementTypeConverter(Pass):
    """Makes arithmetic in one type happen in another: converts the operands, computes, and converts back. Parameters,
    constants, tuples and the module's signature keep their types, and so do instructions that call computations, whose
    bodies are converted instead."""

    name = "element_type_converter"

    eliminate: str = "bf16"
    replace_with: str = "f32"

    def __post_init__(self) -> None:
        for option in ("eliminate", "replace_with"):
            element_type = ElementType.of(getattr(self, option))
            if not element_type.bits:
                raise Error(f"{self.name} converts types of arrays, not {element_type}")
            object.__setattr__(self, option, element_type)

    def run(self, edit: ModuleEditor) -> None:
        old, new = ElementType.of(self.eliminate), ElementType.of(self.replace_with)
        retyper = Retyper(edit, old, new)
        for editor in edit.editors() if old is not new else ():
            for node in editor:
                if self._computes_in(old, editor, node):
                    retyper.retype(editor, node, shape=_result(node, old, new), attrs=_attributes(node, old, new))

    @staticmethod
    def _computes_in(old: ElementType, editor: Editor, node: Node) -> bool:
        given = [operand.shape.element_type for operand in editor.operands(node)]
        if node.opcode == "bitcast":
            return given[0] is old is node.shape.element_type
        if node.op is None or node.callees or node.has(_KEEPS_TYPES):
            return False
        if given and old not in given and node.shape.element_type is old:
            raise Error(
                f"cannot eliminate {old} from %{node.name}: this {node.opcode} makes it from {', '.join(given)}"
            )
        return old in (given or types_in(node.shape))


def _result(node: Node, old: ElementType, new: ElementType) -> Shape:
    """A complex number's type follows that of its parts."""
    if node.shape.element_type.is_complex and node.shape.element_type.real is old:
        return node.shape.with_type(ElementType.C128 if new == "f64" else ElementType.C64)
    if old.is_complex and node.shape.element_type is old.real:
        return node.shape.with_type(new.real)
    return swapped(node.shape, old, new)


def _attributes(node: Node, old: ElementType, new: ElementType) -> dict[str, object]:
    """A comparison's stated type does not carry over to another kind of number."""
    stale = node.opcode == "compare" and not (old.is_float and new.is_float)
    return {**node.attrs, "type": None} if stale else dict(node.attrs)
