import math
from dataclasses import dataclass

from xlabench.core import ElementType
from xlabench.ops.checks import others
from xlabench.ops.numeric import working_dtype
from xlabench.passes.retyping import binary_body
from xlabench.passes.rewrite import RuleList, RulePass
from xlabench.passes.term import Term

RULES = RuleList()


class _Features:
    """A batch-norm instruction's operands, in f32 if narrower, and the moves between its features and the whole."""

    def __init__(self, x: Term) -> None:
        self.x, self.axis = x, x["feature_index"]
        widest = max((operand.element_type for operand in x.operands), key=lambda each: each.bits)
        self.type = ElementType.of(working_dtype(widest))
        self.operands = [operand.convert(self.type) for operand in x.operands]
        self.sizes = x.operand.dimensions
        self.reduced = tuple(others(len(self.sizes), [self.axis]))
        self.count = math.prod(self.sizes[d] for d in self.reduced)

    def spread(self, features: Term) -> Term:
        return features.broadcast(self.sizes, [self.axis])

    def sum(self, whole: Term) -> Term:
        reducer = self.x.editor.owner.add_body(binary_body("sum", "add", self.type))
        return self.x.new("reduce", whole, whole.constant(0), dimensions=self.reduced, to_apply=reducer)

    def inverse_deviation(self, variance: Term) -> Term:
        return self.x.new("rsqrt", variance + self.x["epsilon"])

    def normalized(self, centred: Term, scale: Term, offset: Term, variance: Term) -> Term:
        return centred * self.spread(scale * self.inverse_deviation(variance)) + self.spread(offset)

    def results(self, *values: Term) -> Term:
        pairs = zip(values, self.x.shape.elements)
        return self.x.new("tuple", *(value.convert(shape.element_type) for value, shape in pairs))


@RULES.on("batch-norm-inference", label="rounding")
def expand_inference(x: Term) -> Term:
    """(x - mean) * scale / sqrt(variance + epsilon) + offset."""
    features = _Features(x)
    operand, scale, offset, mean, variance = features.operands
    return features.normalized(operand - features.spread(mean), scale, offset, variance).convert(x.element_type)


@RULES.on("batch-norm-training", label="rounding")
def expand_training(x: Term) -> Term:
    """The same with the batch's own statistics. The variance takes two passes, so a large mean does not cancel it."""
    features = _Features(x)
    operand, scale, offset = features.operands
    mean = features.sum(operand) / features.count
    centred = operand - features.spread(mean)
    variance = features.sum(centred * centred) / features.count
    return features.results(features.normalized(centred, scale, offset, variance), mean, variance)


@RULES.on("batch-norm-grad", label="rounding")
def expand_gradient(x: Term) -> Term:
    """The gradients of the operand, the scale and the offset."""
    features = _Features(x)
    operand, scale, mean, variance, gradient = features.operands
    inverse, centred = features.inverse_deviation(variance), operand - features.spread(mean)
    of_offset, of_scale = features.sum(gradient), features.sum(gradient * centred) * inverse
    through_mean = features.spread(of_offset / features.count)
    through_variance = centred * features.spread(of_scale * inverse / features.count)
    of_operand = (gradient - through_mean - through_variance) * features.spread(scale * inverse)
    return features.results(of_operand, of_scale, of_offset)


@dataclass(frozen=True)
class BatchNormExpander(RulePass):
    """Spells out batch normalization and its gradient as reduces and arithmetic, which can then be fused."""

    name = "batchnorm_expander"
    rules = RULES
