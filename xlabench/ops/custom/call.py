"""The custom-call record, and the table of built-in targets that it looks in."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from xlabench.core import Array, ElementType, Error, EvaluationError, Shape, ShapeError, Value, did_you_mean
from xlabench.core.physical import integer_range
from xlabench.ops.attributes import BOOL, CALLEES, CONV_DIMS, STRING, TEXT, Attribute, Codec
from xlabench.ops.checks import listed, parts_of
from xlabench.ops.contraction import CONVOLUTION_ATTRIBUTES
from xlabench.ops.numeric import convert, working_dtype, zeros
from xlabench.ops.record import OPS, NumpyRule, Site, no_flops, op
from xlabench.ops.traits import Trait

ApplyOp = Callable[..., Any]
"""`apply(opcode, site, *operands)` is an op's result, for what NumPy has no function for."""
Formula = Callable[..., Sequence[Any]]
"""Takes the site, an `ApplyOp` and the operands, and gives the results without the scratch, not yet rounded.

It is written in NumPy's terms, so the evaluator runs it on arrays and the backends trace it to plain HLO.
"""


class Target(NamedTuple):
    evaluate: NumpyRule
    check: Callable[[Site], object]
    """Its shape rule, which raises a ShapeError."""
    flops: Callable[[Site], int]
    formula: Formula | None = None


TARGETS: dict[str, Target] = {}


def target(
    *names: str, check: Callable[[Site], object] = lambda site: None, flops: Callable[[Site], int] = no_flops
) -> Callable[[NumpyRule], NumpyRule]:
    """Register the decorated NumPy rule for some custom-call targets."""

    def register(rule: NumpyRule) -> NumpyRule:
        TARGETS.update(dict.fromkeys(names, Target(rule, check, flops)))
        return rule

    return register


def formula(*names: str, check: Callable[[Site], object], flops: Callable[[Site], int]) -> Callable[[Formula], Formula]:
    """Register the decorated formula for some of a library's targets."""

    def register(function: Formula) -> Formula:
        def evaluate(site: Site, *operands: Array) -> Value:
            results = stored(site, function(site, _apply_to_arrays, *operands))
            return with_scratch(site, *(convert(x, s.element_type) for x, s in zip(results, parts_of(site.shape))))

        TARGETS.update(dict.fromkeys(names, Target(evaluate, check, flops, function)))
        return function

    return register


def _apply_to_arrays(opcode: str, site: Site, *operands: Array) -> Value:
    return OPS[opcode].evaluate(site, *operands)


def check_result(stated: Shape, expected: Shape) -> None:
    if not stated.compatible(expected, ignore_precision=True):
        raise ShapeError(f"gives {listed([expected])}, not {listed([stated])}")


def check_operand_count(site: Site, *counts: int) -> None:
    if len(site.operands) not in counts or not all(shape.is_array for shape in site.operands):
        raise ShapeError(f"needs {' or '.join(map(str, counts))} arrays, got {listed(site.operands)}")


def main_result(site: Site) -> Shape:
    """The result of a library call, without the scratch buffer that may follow it."""
    parts = parts_of(site.shape)
    if not parts or not parts[0].is_array:
        raise ShapeError(f"gives an array and scratch space, not {listed([site.shape])}")
    return parts[0]


def check_results(site: Site, *sizes: Sequence[int]) -> None:
    """That a call's first results have these dimensions. Scratch space may follow them."""
    parts = parts_of(site.shape)[: len(sizes)]
    if [part.dimensions for part in parts if part.is_array] != list(map(tuple, sizes)):
        wanted = ", ".join(str(list(each)) for each in sizes)
        raise ShapeError(f"gives arrays of the dimensions {wanted}, not {listed([site.shape])}")


def with_scratch(site: Site, *results: Array) -> Value:
    return (*results, *map(zeros, site.shape.elements[len(results) :])) if site.shape.is_tuple else results[0]


def stored(site: Site, results: Sequence[Any]) -> list[Any]:
    """A formula's results, once they are seen to fit the call's. NVIDIA's libraries saturate those of 8 bits."""
    check_results(site, *map(np.shape, results))
    return [_saturated(x, shape.element_type) for x, shape in zip(results, parts_of(site.shape))]


def _saturated(x: Any, to: ElementType) -> Any:
    if to.bits > 8 or x.dtype == to.dtype:
        return x
    if to.is_float:
        largest = float(ml_dtypes.finfo(to.dtype).max)
        return x.clip(-largest, largest)
    low, high = integer_range(to)
    return scalable(x)[0].round().clip(low, high)


def unrounded(site: Site) -> Shape:
    """The shape of a product's sums: s32 for integers, and at least f32 for floats."""
    types = [shape.element_type for shape in (*site.operands[:2], main_result(site))]
    dtype = np.int32 if types[0].is_integer else np.result_type(*map(working_dtype, types))
    return main_result(site).with_type(ElementType.of(dtype))


def scalable(sums: Any, *operands: Any) -> list[Any]:
    """A product's sums and further operands in one type. Integer sums become f64, in which they scale exactly."""
    dtype = np.float64 if sums.dtype.kind == "i" else sums.dtype
    return [x if x.dtype == dtype else x.astype(dtype) for x in (sums, *operands)]


def amax(x: Any) -> Any:
    """The largest magnitude in an array or a tracer, and 0 in an empty one."""
    return np.abs(x).max() if x.size else np.abs(x).sum()


def number_in(config: Mapping[str, Any], key: str, default: float) -> float:
    """A numeric setting. Protobuf's JSON quotes 64-bit integers."""
    try:
        return float(config.get(key, default))
    except (OverflowError, TypeError, ValueError):
        raise ShapeError(f"needs a number for {key} in its backend_config, got {config[key]!r}") from None


def backend_config(site: Site, section: str = "") -> dict[str, Any]:
    """The settings in a backend_config, whether it is JSON, JSON in a string, or an MLIR dictionary of numbers.

    XLA:GPU keeps each library's in a section, where it once wrote them at the top.
    """
    text = site["backend_config"]
    try:
        text = STRING.parse(text) if text.startswith('"') else text
        config = json.loads(text)
    except (ValueError, RecursionError):
        pairs = re.findall(r"(\w+)\s*=\s*(0|-?[1-9][0-9]{0,17}|true|false)\b", text)
        return {key: json.loads(value) for key, value in pairs}
    config = config.get(section, config) if isinstance(config, dict) else config
    return config if isinstance(config, dict) else {}


def _custom_call_shape(site: Site) -> Shape:
    name = site["custom_call_target"]
    constraints = site["operand_layout_constraints"]
    if constraints is not None and not Shape.tuple_of(constraints).compatible(Shape.tuple_of(site.operands)):
        raise ShapeError(
            f"has layout constraints for {listed(constraints)}, but its operands are {listed(site.operands)}"
        )
    if name in TARGETS:
        try:
            TARGETS[name].check(site)
        except ShapeError as error:
            raise ShapeError(f"{name} {error}") from None
    return site.shape


def _custom_call_flops(site: Site) -> int:
    known = TARGETS.get(site["custom_call_target"])
    try:
        return known.flops(site) if known else 0
    except ShapeError:  # Its settings are missing, which only running it refuses.
        return 0


def _parse_shapes(text: str) -> tuple[Shape, ...]:
    try:
        return Shape.parse(f"({text.removeprefix('{').removesuffix('}')})").elements
    except Error:
        raise ValueError(text) from None


_SHAPES = Codec("shapes such as {f32[2,3]{0,1}, s32[]}", _parse_shapes, lambda v: "{" + ", ".join(map(str, v)) + "}")
# A custom call's labels may have a `?` for a dimension with no role. Those are kept as written.
_LABELS = Codec(
    CONV_DIMS.expects,
    lambda text: text if "?" in text else CONV_DIMS.parse(text),
    lambda labels: labels if isinstance(labels, str) else CONV_DIMS.show(labels),
)


@op(
    "custom-call",
    _custom_call_shape,
    attributes={
        **CONVOLUTION_ATTRIBUTES,
        "dim_labels": Attribute(_LABELS, "For a convolution target, the labels of the forward convolution.", None),
        "custom_call_target": Attribute(STRING, "The name of the function."),
        "operand_layout_constraints": Attribute(_SHAPES, "The layouts in which the function takes its operands.", None),
        "custom_call_has_side_effect": Attribute(BOOL, "Whether it does more than give a value.", False),
        "called_computations": Attribute(CALLEES, "Computations that the function may use.", ()),
        "backend_config": Attribute(TEXT, "Settings for the function.", ""),
    },
    traits=Trait.ANY_SIZE | Trait.CHANGES_TYPE | Trait.FIXED_TYPES,
    flops=_custom_call_flops,
    examples=[
        'f32[3] custom-call(f32[3]), custom_call_target="Sharding"',
        '(f32[3,2], s32[3,2]) custom-call(f32[3,7]), custom_call_target="TopK"',
    ],
)
def _custom_call(site: Site, *operands: Value) -> Value:
    """A function outside HLO: one that is built in, or one passed as `custom_calls={target: fn}`."""
    name, registered = site["custom_call_target"], site.runtime.options.custom_calls
    if name in registered:
        return site.runtime.call_registered(name, operands)
    if name not in TARGETS:
        raise EvaluationError(
            f"the target {name!r} is not built in{did_you_mean(name, [*registered, *TARGETS]) or '.'} To supply it, "
            f"pass custom_calls={{{name!r}: fn}}, where fn(instruction, *operands) gives {listed([site.shape])}"
        )
    return TARGETS[name].evaluate(site, *operands)
