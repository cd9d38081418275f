"""Why two neighbouring instructions are in different kernels."""

from dataclasses import dataclass

from xlabench.core import Displayable, Error
from xlabench.ir import Instruction, Module, ModuleEditor
from xlabench.ir.module import check_module, fusion_around
from xlabench.passes.fusion.defuser import defuse
from xlabench.passes.fusion.fusion import Fusion


@dataclass(frozen=True, repr=False)
class WhyNotFused(Displayable):
    producer: Instruction
    consumer: Instruction
    reason: str
    fusible: bool = False
    """Whether they are in one kernel, or the fusion pass would put them in one."""

    def __repr__(self) -> str:
        verdict = "can be fused with" if self.fusible else "is not fused into"
        return f"%{self.producer.name} {verdict} %{self.consumer.name}: {self.reason}."


def why_not_fused(module: Module, a: str | Instruction, b: str | Instruction) -> WhyNotFused:
    """Why the value that one instruction passes to another goes through memory.

    Args:
        module: The module that holds both instructions, usually after the passes.
        a: An instruction or its name. It may be a fusion, or in one.
        b: Another, which reads the result of `a` or gives it an operand.

    Returns:
        A result with the `.reason`, and `.fusible`: whether the two are in one kernel or could be.

    Example:
        >>> module = xb.parse("ENTRY e { x = f32[8] parameter(0)  n = negate(x)  ROOT y = abs(n) }")
        >>> xb.why_not_fused(module, "n", "y").fusible
        True
    """
    check_module(module)
    first, second = module[a], module[b]
    outer = _outermost(first), _outermost(second)
    if outer[0] == outer[1]:
        return WhyNotFused(first, second, f"both are in %{outer[0].name} already", fusible=True)
    for (producer, consumer), named in ((outer, (first, second)), (outer[::-1], (second, first))):
        for operand in consumer.operands:
            source = operand
            while source != producer and source.opcode in ("get-tuple-element", "bitcast"):
                source = source.operands[0]
            if source == producer:
                return WhyNotFused(*named, *_reason(module, operand))
    raise Error(f"%{first.name} and %{second.name} are not neighbours: neither reads the other's result")


def _outermost(instruction: Instruction) -> Instruction:
    """The fusion that holds an instruction, or else the instruction."""
    while fusion := fusion_around(instruction):
        instruction = fusion
    return instruction


def _reason(module: Module, value: Instruction) -> tuple[str, bool]:
    """Undo the fusions around a value and ask the pass what it would do."""
    editor = ModuleEditor(module, "fusion").edit(value.body.name)
    # A marker follows the value through inlining, and goes before the pass looks.
    marker = editor.add("tuple", [value.node], parents=[value.node])
    defuse(editor)
    for node in editor:
        if node.opcode == "get-tuple-element" and (whole := editor[node.operands[0]]).opcode == "tuple":
            editor.replace(node, editor[whole.operands[node.attrs["index"]]])
    (name,) = editor[marker.name].operands
    editor.remove(marker.name)
    editor = editor.owner.edit(editor.owner.commit(editor.name).name)  # In program order again.
    grouping = Fusion().plan(editor)
    while editor[name].opcode in ("bitcast", "get-tuple-element") and (
        name not in grouping.reasons or editor[name].opcode != "bitcast"
    ):
        name = editor[name].operands[0]
    if name in grouping.reasons:
        return grouping.reasons[name], False
    return "nothing stands in the way, and the fusion pass with its default options does fuse them", True
