"""cuDNN's forward convolutions with more work fused in: a bias, a side input and an activation, or a graph of steps."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xlabench.core import EvaluationError, ShapeError
from xlabench.ops import arithmetic
from xlabench.ops.checks import arrays, listed, parts_of
from xlabench.ops.custom import cudnn
from xlabench.ops.custom.call import (
    ApplyOp,
    amax,
    backend_config,
    check_operand_count,
    formula,
    main_result,
    number_in,
    scalable,
)
from xlabench.ops.record import Site

_ACTIVATIONS: dict[str, Callable[[Any, float], Any]] = {
    "kNone": lambda x, slope: x,
    "kRelu": lambda x, slope: np.maximum(x, 0),
    "kRelu6": lambda x, slope: np.clip(x, 0, 6),
    "kLeakyRelu": lambda x, slope: np.where(x > 0, x, slope * x),
    "kElu": lambda x, slope: np.where(x > 0, x, np.expm1(x)),
    "kSigmoid": lambda x, slope: 1 / (1 + np.exp(-x)),
    "kTanh": lambda x, slope: np.tanh(x),
    "kGeluExact": lambda x, slope: x / 2 * (1 + arithmetic.erf(x / 2**0.5)),
}
_NUMBERED = {"0": "kNone", "1": "kSigmoid", "2": "kRelu", "3": "kRelu6", "5": "kTanh", "7": "kElu", "8": "kLeakyRelu"}
"""Older versions of XLA wrote the activation as a number."""


def _unfused(site: Site) -> Site:
    attrs = {**site.attrs, "custom_call_target": cudnn.CONV_FORWARD}
    return replace(site, operands=arrays(site, 2)[:2], attrs=attrs)


def _convolved(site: Site, apply: ApplyOp, lhs: Any, rhs: Any, *operands: Any) -> list[Any]:
    """The scaled sums, and the further operands in their type."""
    cudnn.check_convolution(_unfused(site))
    return scalable(*cudnn.convolution(_unfused(site), apply, lhs, rhs), *operands)


def _flops(site: Site) -> int:
    return cudnn.convolution_flops(_unfused(site)) + (len(site.operands) - 2) * main_result(site).size


def _check_bias_activation(site: Site) -> None:
    check_operand_count(site, 3, 4)
    cudnn.check_convolution(_unfused(site))
    if cudnn.is_vectorized(site):
        return
    sizes, (bias, *side_input) = main_result(site).dimensions, site.operands[2:]
    if bias.dimensions != (sizes[site["dim_labels"].output_feature],):
        raise ShapeError(f"needs a bias with one element for each output feature, got {listed([bias])}")
    if side_input and side_input[0].dimensions != sizes:
        raise ShapeError(f"needs a side input of its result's dimensions, got {listed(side_input)}")


@formula("__cudnn$convBiasActivationForward", check=_check_bias_activation, flops=_flops)
def _bias_activation(site: Site, apply: ApplyOp, *operands: Any) -> list[Any]:
    """activation(conv_result_scale * convolution + side_input_scale * side input + bias)."""
    sums, bias, *side_input = _convolved(site, apply, *operands)
    config = backend_config(site, cudnn.CONV_SECTION)
    mode = str(config.get("activation_mode", "kNone"))
    if (activation := _ACTIVATIONS.get(_NUMBERED.get(mode, mode))) is None:
        raise EvaluationError(f"the activation {mode} is not built in")
    if side_input and (scale := number_in(config, "side_input_scale", 0)):
        sums = sums + scale * side_input[0]
    sums = sums + bias.reshape(-1, *[1] * (sums.ndim - 1 - site["dim_labels"].output_feature))
    return [activation(sums, number_in(config, "leakyrelu_alpha", 0))]


_GRAPH_FUNCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    "add": (2, np.add),
    "scale": (2, np.multiply),
    "invscale": (2, np.divide),
    "min": (2, np.minimum),
    "max": (2, np.maximum),
    "relu": (1, lambda x: np.maximum(x, 0)),
    "elu": (1, lambda x: _ACTIVATIONS["kElu"](x, 0)),
    "amax": (1, amax),
}


class _GraphStep(NamedTuple):
    uid: str
    function: str
    inputs: list[str]
    """Earlier steps. A function that needs one more input takes the call's next operand."""


def _graph(site: Site) -> list[_GraphStep]:
    """The steps of a graph such as `1:[f32]conv();2:[f8e4m3fn]scale(1);`."""
    text = str(backend_config(site, cudnn.CONV_SECTION).get("serialized_graph", ""))
    found = re.findall(r"(?:^|;)(\d+):\[\w+\](\w+)\(([\d,]*)\)", text) or [("0", "conv", "")]
    return [_GraphStep(uid, function, re.findall(r"\d+", inputs)) for uid, function, inputs in found]


def _check_graph(site: Site) -> None:
    if not site["backend_config"]:  # XLA's own tests write such calls, of any shapes, to be laid out and never run.
        return
    cudnn.check_convolution(_unfused(site))
    if any(shape.size != 1 and shape.dimensions != main_result(site).dimensions for shape in site.operands[2:]):
        raise ShapeError(f"needs scalars or arrays like its result after the filter, got {listed(site.operands[2:])}")


@formula("__cudnn$convForwardGraph", check=_check_graph, flops=_flops)
def _run_graph(site: Site, apply: ApplyOp, *operands: Any) -> list[Any]:
    """It gives the last step that is no amax, then each amax."""
    (result, *rest), (first, *steps) = _convolved(site, apply, *operands), _graph(site)
    values, maxima = {first.uid: result}, []
    unused = [x.reshape(()) if x.size == 1 else x for x in rest]
    for step in steps:
        if step.function not in _GRAPH_FUNCTIONS:
            raise EvaluationError(f"the graph's step {step.function} is not built in")
        arity, function = _GRAPH_FUNCTIONS[step.function]
        inputs = [values[uid] for uid in step.inputs if uid in values]
        if len(inputs) < arity and unused:
            inputs.append(unused.pop(0))
        if len(inputs) != arity:
            raise ShapeError(f"its graph's step {step.uid} needs {arity} inputs, got {len(inputs)}")
        values[step.uid] = function(*inputs)
        if step.function == "amax":
            maxima.append(values[step.uid])
        else:
            result = values[step.uid]
    parts = parts_of(site.shape)[1 : 1 + len(maxima)]
    if [part.size for part in parts] != [1] * len(maxima):
        raise ShapeError(f"its graph also gives {len(maxima)} maxima, but the result is {site.shape}")
    return [result, *(x.reshape(part.dimensions) for x, part in zip(maxima, parts))]
