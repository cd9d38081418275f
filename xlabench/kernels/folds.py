"""Elements that combine many others: reductions, windows and sums of products."""

from collections.abc import Callable, Sequence

from xlabench.analysis.aliasing import SHORT_ROW
from xlabench.kernels.elements import At, Elements, Needs, each, rule
from xlabench.kernels.expr import PRED, TERM, Combiner, Expr
from xlabench.kernels.index import Index
from xlabench.kernels.movement import either, unpadded
from xlabench.kernels.scalar import SCALAR_RULES, make_complex, working_type
from xlabench.kernels.values import Tensor
from xlabench.ops.attributes import ConvDims, WindowDim
from xlabench.ops.windows import window_padding

SMALL_WINDOW = 9
"""Up to this many taps, straight code beats a loop."""


def placed(*groups: tuple[Sequence[int], Sequence[Index]]) -> At:
    """One index from some dimensions' entries."""
    entries = {d: i for dimensions, indices in groups for d, i in zip(dimensions, indices)}
    return tuple(entries[d] for d in range(len(entries)))


def window_element(
    at: Sequence[Index], tap: At, sizes: Sequence[int], window: Sequence[WindowDim]
) -> tuple[list[Index], At]:
    """The conditions under which a tap of a window is on an element and not on padding, and which element."""
    position = [i * dim.stride + k * dim.window_dilation for i, k, dim in zip(at, tap, window)]
    return unpadded(position, sizes, [window_padding(dim) for dim in window])


@rule("reduce")
def _reduce(elements: Elements, tensor: Tensor, at: At) -> Needs[Expr]:
    count, indexing = len(tensor.results), tensor.indexing

    def inputs(place: At) -> Needs[list[Expr]]:
        return each(tensor.operands[:count], indexing.at(0, at + place))

    combiner, inits = elements.combiner(tensor["to_apply"]), (yield from each(tensor.operands[count:], ()))
    totals = yield from elements.fold(combiner, inits, indexing.reduced, at, inputs, SHORT_ROW)
    return totals[tensor.results.index(tensor)]


@rule("reduce-window")
def _reduce_window(elements: Elements, tensor: Tensor, at: At) -> Needs[Expr]:
    count, window = len(tensor.results), tensor["window"]
    inputs, combiner = tensor.operands[:count], elements.combiner(tensor["to_apply"])
    inits, graph = (yield from each(tensor.operands[count:], ())), elements.graph
    identity, is_padded = combiner.identity, any(any(window_padding(dim)) for dim in window)
    if is_padded and identity is None:
        combiner, inits = skipping_absent(elements, combiner), [*inits, graph.constant(PRED, True)]

    def tap_values(tap: At) -> Needs[list[Expr]]:
        conditions, source = window_element(at, tap, inputs[0].sizes, window)
        if identity is not None:
            return [(yield from either(elements, conditions, inputs[0], source, identity))]
        values = yield from each(inputs, source)
        return [*values, graph.all_hold(conditions)] if is_padded else values

    totals = yield from elements.fold(combiner, inits, [dim.size for dim in window], at, tap_values, SMALL_WINDOW)
    return totals[tensor.results.index(tensor)]


def skipping_absent(elements: Elements, combiner: Combiner) -> Combiner:
    """The same reducer for values that carry one more, which says whether they are there."""
    types = [result.type for result in combiner.results]
    arguments = elements.graph.arguments([*types, PRED] * 2)
    (*left, has_left), (*right, has_right) = arguments[: len(types) + 1], arguments[len(types) + 1 :]
    combined = elements.graph.apply(combiner.results, left + right)
    chosen = [both.where(has_left, b).where(has_right, a) for both, a, b in zip(combined, left, right)]
    return Combiner((*chosen, has_left | has_right))


def _sum_of_products(
    elements: Elements,
    tensor: Tensor,
    at: At,
    sizes: Sequence[int],
    factors: Callable[[At], Needs[list[Expr]]],
    unroll: int,
) -> Needs[Expr]:
    """A complex one is four real ones, which are the only kind that backends look for."""
    type_ = working_type([tensor.shape.element_type, *(operand.shape.element_type for operand in tensor.operands)])
    graph, real = elements.graph, type_.real

    def total(*picks: int) -> Needs[Expr]:
        def term(place: At) -> Needs[list[Expr]]:
            a, b = [factor.to(type_).parts[pick] for factor, pick in zip((yield from factors(place)), picks)]
            return [graph.make("multiply", real, a, b, data=TERM) if real.is_float else SCALAR_RULES["multiply"](a, b)]

        adder = elements.binary_combiner("add", real)
        return (yield from elements.fold(adder, [graph.constant(real, 0)], sizes, at, term, unroll))[0]

    if not type_.is_complex:
        return (yield from total(0, 0))
    difference = (yield from total(0, 0)) - (yield from total(1, 1))
    return make_complex(difference, (yield from total(0, 1)) + (yield from total(1, 0)))


@rule("dot")
def _dot(elements: Elements, tensor: Tensor, at: At) -> Needs[Expr]:
    (lhs, rhs), indexing = tensor.operands, tensor.indexing

    def term(place: At) -> Needs[list[Expr]]:
        return [(yield lhs, indexing.at(0, at + place)), (yield rhs, indexing.at(1, at + place))]

    return (yield from _sum_of_products(elements, tensor, at, indexing.reduced, term, SHORT_ROW))


@rule("convolution")
def _convolution(elements: Elements, tensor: Tensor, at: At) -> Needs[Expr]:
    (lhs, rhs), window = tensor.operands, tensor["window"]
    dims: ConvDims = tensor["dim_labels"]
    feature, features, depth = at[dims.output_feature], tensor.sizes[dims.output_feature], rhs.sizes[dims.kernel_input]
    first_input = feature // (features // tensor["feature_group_count"]) * depth
    batch_group = feature // (features // tensor["batch_group_count"])
    batch = batch_group * tensor.sizes[dims.output_batch] + at[dims.output_batch]

    def term(place: At) -> Needs[list[Expr]]:
        tap, channel = place[:-1], place[-1]
        extent = [lhs.sizes[d] for d in dims.input_spatial]
        conditions, spatial = window_element([at[d] for d in dims.output_spatial], tap, extent, window)
        flipped = [dim.size - 1 - k if dim.reversed else k for k, dim in zip(tap, window)]
        a = yield lhs, placed((dims[:2], (batch, first_input + channel)), (dims.input_spatial, spatial))
        b = yield rhs, placed((dims[3:5], (channel, feature)), (dims.kernel_spatial, flipped))
        return [a.to(working_type([a.type])).where(elements.graph.all_hold(conditions), 0), b]

    sizes = [*(dim.size for dim in window), depth]
    return (yield from _sum_of_products(elements, tensor, at, sizes, term, SMALL_WINDOW))
