"""Passes that fit a program to what a device can do in a narrow float type."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from xlabench.core import ElementType, Error
from xlabench.ir import Editor, Instruction, ModuleEditor, Node
from xlabench.ops import Trait
from xlabench.passes.base import Pass
from xlabench.passes.element_types import narrow_float
from xlabench.passes.float_support import CpuFloatSupport, FloatSupport, GpuFloatSupport
from xlabench.passes.retyping import Retyper, swapped, types_in
from xlabench.passes.rewrite import RuleList, RulePass
from xlabench.passes.term import Term

_F32 = ElementType.F32


@dataclass(frozen=True)
class _ForSupport(Pass, abstract=True):
    support: FloatSupport = field(default_factory=CpuFloatSupport)
    dtype: str = "bf16"

    def __post_init__(self) -> None:
        if not isinstance(self.support, FloatSupport):
            raise Error(f"{self.name} needs an instance of xb.passes.FloatSupport, not {self.support!r}")
        object.__setattr__(self, "dtype", narrow_float(self.dtype))

    def _candidates(self, edit: ModuleEditor) -> Iterator[tuple[Editor, Node, Instruction]]:
        """Each instruction whose types are the device's business, as it is now and as the support sees it."""
        for editor in edit.editors():
            body = edit.module.bodies[editor.name]
            for node in editor:
                if node.op is None or node.has(Trait.FIXED_TYPES | Trait.FORWARDS):
                    continue
                if node.has(Trait.APPLIES_SCALARS) or not (node.callees or node.has(Trait.SIDE_EFFECT)):
                    yield editor, node, Instruction(edit.module, body, body[node.name])


@dataclass(frozen=True)
class FloatNormalization(_ForSupport):
    """Converts to f32 each narrow operand and result that `support` does not allow. If an instruction then mixes types
    and may not, all of it becomes f32. Results are converted back, so every rounding stays."""

    name = "float-normalization"

    def run(self, edit: ModuleEditor) -> None:
        narrow = ElementType.of(self.dtype)
        retyper = Retyper(edit, narrow, _F32)
        for editor, node, instruction in self._candidates(edit):
            # The result comes last, after the operands.
            shapes = [*(operand.shape for operand in editor.operands(node)), node.shape]
            signatures = [edit.bodies[name].program_shape for name in node.callees]
            called = types_in(*(shape for each in signatures for shape in (*each.parameters, each.result)))
            is_narrow = [narrow in types_in(shape) for shape in shapes]
            if not (any(is_narrow) or narrow in called):
                continue
            widened = [is_narrow[i] and not self._supports(instruction, i) for i in range(len(shapes))]
            after = types_in(*(swapped(s, narrow, _F32) if wide else s for s, wide in zip(shapes, widened)))
            floats = {each for each in (after if any(widened) else after | called) if each.is_float}
            if narrow in floats and len(floats) > 1 and not self.support.supports_mixed_precision(instruction):
                retyper.retype(editor, node)
            elif any(widened):
                retyper.retype(editor, node, widened[:-1], None if widened[-1] else node.shape)

    def _supports(self, instruction: Instruction, index: int) -> bool:
        if index == len(instruction.node.operands):
            return self.support.supports_output(instruction)
        return self.support.supports_operand(instruction, index)


@dataclass(frozen=True)
class BFloat16Normalization(FloatNormalization):
    """Float normalization for bf16: converts to f32 what `support` does not allow in bf16."""

    name = "bf16-normalization"

    dtype: str = field(default=ElementType.BF16, init=False, repr=False)


@dataclass(frozen=True)
class ConversionFolding(_ForSupport):
    """Folds conversions between f32 and a narrow type into the instructions that `support` lets mix the two."""

    name = "bfloat16-fold"

    support: FloatSupport = field(default_factory=GpuFloatSupport)

    def run(self, edit: ModuleEditor) -> None:
        narrow = ElementType.of(self.dtype)
        for editor, node, instruction in self._candidates(edit):
            if editor.is_fixed(node) or not node.shape.is_array:
                continue
            sources = [
                editor[operand.operands[0]]
                if _converts(editor, operand, narrow, _F32) and self.support.supports_operand(instruction, i)
                else operand
                for i, operand in enumerate(editor.operands(node))
            ]
            users = [editor[name] for name in editor.users(node.name)]
            only_rounded = users and editor.root != node.name and all(_converts(editor, u, _F32, narrow) for u in users)
            # A reducer's type is that of the result, so narrowing the result would narrow each step.
            narrows = only_rounded and not node.callees and self.support.supports_output(instruction)
            operands, shape = tuple(s.name for s in sources), node.shape.with_type(narrow) if narrows else node.shape
            if operands == node.operands and not narrows:
                continue
            if self.support.supports_mixed_precision(instruction):
                changed = editor.update(node.name, operands=operands, shape=shape, note=f"reads or writes {narrow}")
                for user in users if narrows else ():
                    editor.replace(editor[user.name], changed)
                editor.remove_dead(node.operands)


def _converts(editor: Editor, node: Node, source: ElementType, result: ElementType) -> bool:
    if node.opcode != "convert" or editor.is_fixed(node):
        return False
    return editor[node.operands[0]].shape.element_type is source and node.shape.element_type is result


_RULES = RuleList()


@_RULES.on("convert", of="convert", label="unsafe")
def skip_rounding(x: Term, middle: Term) -> Term | None:
    """A float that passes through a second float type on the way to a third is converted directly, or not at all."""
    are_floats = all(each.element_type.is_float for each in (x, middle, middle.operand))
    return middle.operand.convert(x.element_type) if are_floats else None


@dataclass(frozen=True)
class SimplifyFPConversions(RulePass):
    """Removes pairs of float conversions, so that values keep excess precision where the program rounds them. XLA does
    this by default; xlabench's pipelines do not."""

    name = "simplify-fp-conversions"
    rules = _RULES
