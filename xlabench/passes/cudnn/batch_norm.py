from dataclasses import dataclass

from xlabench.core import ElementType, Shape
from xlabench.ir import ModuleEditor, Node
from xlabench.ops.custom import cudnn
from xlabench.passes.base import Pass, instructions
from xlabench.passes.cudnn.calls import add_call, can_call
from xlabench.passes.layout.renaming import take_name
from xlabench.passes.term import Term, Terms

_ROUTINES = {
    "batch-norm-inference": cudnn.BATCH_NORM_INFERENCE,
    "batch-norm-training": cudnn.BATCH_NORM_TRAINING,
    "batch-norm-grad": cudnn.BATCH_NORM_BACKWARD,
}


@dataclass(frozen=True)
class CudnnBatchNormRewriter(Pass):
    """Turns each batch-norm op into a call to cuDNN. Training and its gradient deal there in rsqrt(variance + epsilon)
    and not in the variance, so the pass converts between the two, which moves the last bits."""

    name = "cudnn_batchnorm_rewriter"

    def run(self, edit: ModuleEditor) -> None:
        for editor, node in instructions(edit, *_ROUTINES, fused=False):
            if can_call(editor, node):
                edit.use_rule(node.opcode)
                take_name(editor, node, _as_call(Terms(editor), node).node)


def _as_call(terms: Terms, node: Node) -> Term:
    x, routine = terms[node.name], _ROUTINES[node.opcode]
    terms.read = [x]
    source, scale = x.operands[:2]
    # As in cuDNN, the values for each feature are never narrower than f32.
    wide = ElementType.F64 if ElementType.F64 in (source.element_type, scale.element_type) else ElementType.F32
    whole = (0, 4) if routine == cudnn.BATCH_NORM_BACKWARD else (0,)
    operands = [each if i in whole else each.convert(wide) for i, each in enumerate(x.operands)]
    if routine == cudnn.BATCH_NORM_BACKWARD:
        operands[3] = x.new("rsqrt", operands[3] + x["epsilon"])
    operands += [x.constant(x["epsilon"], "f32"), x.constant(x["feature_index"], "s64")]
    vector = Shape.array(wide, scale.dimensions)
    shape = Shape.tuple_of([node.shape.elements[0], vector, vector]) if node.shape.is_tuple else node.shape
    call = terms[add_call(terms.editor, node, routine, [each.node for each in operands], shape).name]
    if routine != cudnn.BATCH_NORM_TRAINING and shape.compatible(node.shape):
        return call
    parts = [x.new("get-tuple-element", call, index=index) for index in range(3)]
    if routine == cudnn.BATCH_NORM_TRAINING:  # Rounding could take a variance of 0 below it.
        parts[2] = parts[2].new("maximum", 1 / (parts[2] * parts[2]) - x["epsilon"], 0)
    parts = [part.convert(each.element_type) for part, each in zip(parts, node.shape.elements)]
    return x.new("tuple", *parts, shape=node.shape)
