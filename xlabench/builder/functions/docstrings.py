"""Completes each function's docstring with its arguments, from the op's record, and an example."""

import inspect
import keyword
import re
from typing import Any

from xlabench.builder.location import reports_mistakes
from xlabench.ops import Op

_ARGUMENTS = {
    "x y z a b lhs rhs low high on_true on_false": "A tracer, or a number or an array that becomes a constant.",
    "operands elements parts": "Tracers, or values that become constants.",
    "condition": "A pred value; for a loop, a function of the state that gives one.",
    "result_type element_type": 'The type of the result, such as "bf16".',
    "shape": 'The shape that it gives, such as "f32[2,3]".',
    "builder": "Where the instruction goes, if neither an operand nor `@xb.computation` says.",
    "function body branches": "What to run: a Python function of tracers, or a module.",
    "reducer combiner comparator select scatter": "A Python function of scalars, or a module.",
    "init": "The value to start from.",
    "dimension dimensions": "The dimension or dimensions that it works along.",
    "sizes starts limits": "One entry for each dimension.",
    "strides lhs_dilation rhs_dilation base_dilation window_dilation rhs_reversal": "For all dimensions, or for each.",
    "padding": '"valid", "same", or (low, high) for each dimension.',
    "replica_groups": "The devices that take part together, such as [[0, 1], [2, 3]]; none means all.",
    "source_target_pairs": "Who sends to whom, such as [[0, 1], [1, 0]].",
    "token tokens": "What orders it after other side effects; `after_all` makes the first.",
    "start": "What the op that it finishes gave.",
    "scale offset mean variance": "A vector with an entry for each feature.",
    "indices input_offsets send_sizes output_offsets recv_sizes group_sizes": "An array of integers.",
    "update updates source": "The values to write.",
    "kernel": "The weights.",
    "output": "The array that receives the rows.",
    "grad_output": "The gradient of the result.",
    "lhs_scale rhs_scale": "One factor for each block of that operand.",
    "selector": "A pred or an s32 scalar.",
    "size": "An s32 scalar.",
    "state": "A u64[2] of a key and a counter.",
    "random": "Unsigned bits, one word for each element.",
    "value": "A number or an array.",
    "layout": 'A `Layout` or its text, such as "{0,1}".',
    "name": "The instruction's name.",
    "attributes": "Any other attributes, named as in HLO text.",
}
_BY_NAME = {name: text for names, text in _ARGUMENTS.items() for name in names.split()}

_VALUES = {"x": "f32[2,3]", "v": "f32[3]", "i": "s32[2]", "m": "f32[3,3]", "key": "u64[2]", "token": "token[]"}
_GATHER = "offset_dims=[1], collapsed_slice_dims=[0], start_index_map=[0], index_vector_dim=1, slice_sizes=[1, 3]"
_SCATTER = "update_window_dims=[1], inserted_window_dims=[0], scatter_dims_to_operand_dims=[0], index_vector_dim=1"
_EXAMPLES = f"""
    copy(x, "{{0,1}}") -> f32[2,3]; bitcast(x, "f32[6]") -> f32[6]; broadcast(v, [4, 3], [1]) -> f32[4,3]
    reshape(x, [3, -1]) -> f32[3,2]; transpose(x, [1, 0]) -> f32[3,2]; reverse(x, [1]) -> f32[2,3]
    slice(x, [0, 1], [2, 3]) -> f32[2,2]; concatenate([x, x], 1) -> f32[2,6]; pad(v, 0, [(1, 2)]) -> f32[6]
    dynamic_slice(v, [i[0]], [2]) -> f32[2]; dynamic_update_slice(v, v[:2], [i[0]]) -> f32[3]
    gather(m, i, {_GATHER}) -> f32[2,3]
    scatter(m, i, x, hlo.add, {_SCATTER}) -> f32[3,3]
    topk(v, 2) -> (f32[2], s32[2]); sort(x, lambda p, q: p > q) -> f32[2,3]; map(hlo.add, x, x) -> f32[2,3]
    get_dimension_size(x, 1) -> s32[]; set_dimension_size(v, 2, 0) -> f32[<=3]
    dynamic_reshape(x, [6], "f32[<=6]") -> f32[<=6]; reduce(x, 0, hlo.add, 1) -> f32[2]
    reduce_window(v, -np.inf, hlo.maximum, [2]) -> f32[2]
    select_and_scatter(v, v[:2], 0, lambda p, q: p >= q, hlo.add, [2]) -> f32[3]
    compare(x, 0, "LT") -> pred[2,3]; select(x > 0, x, 0) -> f32[2,3]; clamp(0, x, 6) -> f32[2,3]
    convert(x, "bf16") -> bf16[2,3]; bitcast_convert(v, "u8") -> u8[3,4]; reduce_precision(x, 8, 7) -> f32[2,3]
    stochastic_convert(v, v.astype("u32"), "s8") -> s8[3]; dot(x, m) -> f32[2,3]
    ragged_dot(m, np.ones((2, 3, 4)), i) -> f32[3,4]; scaled_dot(x, m, x[:, :1], m[:1]) -> f32[2,3]
    convolution(x[None], np.ones((4, 2, 3)), padding="same") -> f32[1,4,3]; cholesky(m) -> f32[3,3]
    triangular_solve(m, x.T) -> f32[3,2]; fft(x, "RFFT", [3]) -> c64[2,2]
    batch_norm_inference(x, v, v, v, v, feature_index=1) -> f32[2,3]
    batch_norm_training(x, v, v, feature_index=1) -> (f32[2,3], f32[3], f32[3])
    batch_norm_grad(x, v, v, v, x, feature_index=1) -> (f32[2,3], f32[3], f32[3])
    call(hlo.add, x, x) -> f32[2,3]; fusion(lambda p: p * p + 1, x) -> f32[2,3]
    while_(lambda p: p.sum() < 9, lambda p: p + 1, v) -> f32[3]
    conditional(v[0] > 0, [hlo.sine, hlo.cosine], x) -> f32[2,3]
    scan(lambda row, total: (total, total + row), x, v) -> (f32[2,3], f32[3])
    parameter("f32[4]", builder=b) -> f32[4]; constant([1, 2], builder=b) -> s32[2]
    iota("s32[4]", builder=b) -> s32[4]; tuple(v, i) -> (f32[3], s32[2]); get_tuple_element((v, i), 1) -> s32[2]
    tuple_select(True, (v,), (-v,)) -> (f32[3]); after_all(builder=b) -> token[]; add_dependency(v, token) -> f32[3]
    opt_barrier(v) -> f32[3]; domain(v) -> f32[3]; rng(0, 1, "f32[4]", builder=b) -> f32[4]
    rng_bit_generator(key, "u32[4]") -> (u64[2], u32[4]); rng_get_and_update_state(1, builder=b) -> u64[2]
    custom_call("TopK", v, shape="(f32[1], s32[1])") -> (f32[1], s32[1])
    replica_id(builder=b) -> u32[]; partition_id(builder=b) -> u32[]; cross_replica_sum(v) -> f32[3]
    all_reduce(v, hlo.add) -> f32[3]; all_gather(v, 0, [[0, 1]]) -> f32[6]; all_to_all(x, 0) -> f32[2,3]
    reduce_scatter(x, hlo.add, 0, [[0, 1]]) -> f32[1,3]; ragged_all_to_all(x, m, i, i, i, i) -> f32[3,3]
    collective_broadcast(v, [[0, 1]]) -> f32[3]; collective_permute(v, [[0, 1], [1, 0]]) -> f32[3]
    infeed(token, "f32[4]") -> (f32[4], token[]); outfeed(v, token) -> token[]
    send_done(hlo.send(v, token, 1)) -> token[]; recv_done(hlo.recv(token, "f32[3]", 1)) -> (f32[3], token[])
    all_reduce_done(hlo.all_reduce_start(v, hlo.add)) -> f32[3]; copy_done(hlo.copy_start(v)) -> f32[3]
    all_gather_done(hlo.all_gather_start(v, 0, [[0, 1]])) -> f32[6]
    collective_permute_done(hlo.collective_permute_start(v, [[0, 1]])) -> f32[3]
    async_done(hlo.async_update(hlo.async_start(hlo.negate, v))) -> f32[3]
"""
_CALLS = [example.strip().split(" -> ") for example in re.split(r"[;\n]", _EXAMPLES.strip())]


def python_name(opcode: str) -> str:
    """An opcode's function in `xlabench.hlo`."""
    return f"{opcode}_" if keyword.iskeyword(opcode) else opcode.replace("-", "_")


def _example(name: str, op: Op) -> list[str]:
    """An elementwise op needs no entry above: it is called on the shapes of its record's example."""
    found = [pair for pair in _CALLS if pair[0].startswith(f"{name}(")]
    found += [pair for pair in _CALLS if f"hlo.{name}(" in pair[0]]
    result, *operands = re.findall(r"\w+\[[\d,]*\]", op.examples[0])
    values = _VALUES if found else dict(zip("xyz", operands))
    call, result = found[0] if found else (f"{name}({', '.join(values)})", result)
    used = [each for each in values if re.search(rf"(?<![\w.]){each}\b", call)]
    lines = ["hlo, b = xb.hlo, xb.Builder()", *(f'{each} = b.parameter("{values[each]}")' for each in used)]
    return [*(f">>> {line}" for line in lines), f">>> print(hlo.{call}.shape.without_layout())", result]


def complete(functions: dict[str, Any], op: Op) -> str:
    """Give an op's function its name, its whole docstring and clear errors, and say that name."""
    name = python_name(op.opcode)
    function, described = functions[name], dict[str, list[str]]()
    for argument in inspect.signature(function).parameters:
        is_attribute = argument in op.attributes and (argument not in _BY_NAME or argument in ("dimensions", "padding"))
        text = op.attributes[argument].doc if is_attribute else _BY_NAME.get(argument, "As in HLO text.")
        described.setdefault(text, []).append(argument)
    sections = {
        "Args": [f"{', '.join(names)}: {text}" for text, names in described.items()],
        "Returns": [f"A `Tracer` for the result of the `{op.opcode}`."],
        "Example": _example(name, op),
    }
    parts = ["\n    ".join([f"{title}:", *lines]) for title, lines in sections.items()]
    function.__name__ = function.__qualname__ = name
    function.__module__ = "xlabench.hlo"
    function.__doc__ = "\n\n".join([inspect.getdoc(function) or op.summary, *parts])
    functions[name] = reports_mistakes(function)
    return name
