"""Every record's examples, through the parser, the shape rule and the evaluator."""

import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import xlabench as xb
from tests.op_examples import EXAMPLES, Example
from xlabench.core import ElementType
from xlabench.evaluator.inputs import random_arguments
from xlabench.ops import OPS


def assert_has_declared_shape(result):
    for value, (_, shape) in zip(result.leaves(), result.shape.leaves(), strict=True):
        assert type(value) is np.ndarray and value.dtype == shape.element_type.dtype and value.ndim == shape.rank
        for d, (size, declared) in enumerate(zip(value.shape, shape.dimensions)):
            assert size == declared or (size < declared and d in shape.dynamic)


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_record_is_documented(op):
    assert op.summary.endswith(".") and op.examples
    assert all(attribute.doc for attribute in op.attributes.values())


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example(example):
    module, arguments = example.module(), example.arguments()
    before = [xb.Literal.of(argument) for argument in example.arguments()]
    assert module.entry.root.opcode == example.opcode
    assert str(xb.parse(str(module))) == str(module)
    assert_has_declared_shape(xb.evaluate(module, *arguments, **example.options()))
    assert [xb.Literal.of(argument) for argument in arguments] == before
    body = module.entry_body
    assert OPS[example.opcode].flops(body.site(body[body.root], module.bodies)) >= 0


def runs_or_is_refused(text, options):
    """Whether the text verifies. If so it must give its declared shape, or an xb.Error that the data causes."""
    try:
        module = xb.parse(text)
    except xb.Error as error:
        assert "Error(" not in str(error), "a shape rule failed by accident"
        return False
    try:
        result = xb.evaluate(module, *random_arguments(module), max_loop_iterations=300, **options)
    except xb.Error as error:
        assert re.search("cannot run %result|memory", str(error))
    else:
        assert_has_declared_shape(result)
    return True


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_what_a_shape_rule_accepts_can_run(example):
    """Native kernels trust the verifier, so mutated instructions must be refused or else be sound."""
    generator, (callees, entry) = random.Random(example.text), example.hlo.split("ENTRY")
    spots = list(re.finditer(r"(?<![\w(])\d+|(?<=[x_])\d+|\b[fsuc]\d+(?=\[)|\[[\d,]*\]|\{[\d,]*\}|, p\d", entry))
    for _ in range(12 if len(spots) < 12 else 60):
        text = entry
        for spot in sorted(
            generator.sample(spots, min(generator.choice([1, 1, 2]), len(spots))), key=lambda m: -m.start()
        ):
            choices = {
                "[": ["[]", "[0]", "[1]", "[2,3]", "[3,0]"],
                "{": ["{}", "{0}", "{1,0}", "{0,0}", "{-1}", "{7}"],
                ",": ["", ", p0, p0"],
            }.get(
                spot[0][0],
                ["0", "1", "2", "3", "-1", "5"] if spot[0].isdigit() else ["f16", "s8", "pred", "c64", "token"],
            )
            text = text[: spot.start()] + generator.choice(choices) + text[spot.end() :]
        runs_or_is_refused(f"{callees}ENTRY{text}", example.options())


@pytest.mark.parametrize("element_type", [t for t in ElementType if t.bits and t != "f32"])
def test_examples_in_every_type(element_type):
    texts = [e._replace(text=e.text.replace("f32", element_type)) for e in EXAMPLES if "f32" in e.text]
    assert sum(runs_or_is_refused(e.hlo, e.options()) for e in texts) > 40


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("f32[2] add(f32[2], f32[3])", "add needs operands of one shape, got f32[2] and f32[3]"),
        ("f32[2] add(f32[2], s32[2])", "one element type"),
        ("s32[2] sine(s32[2])", "not defined for s32[2]"),
        ("pred[2] compare(f32[2], f32[2]), direction=LT, type=SIGNED", "not defined for"),
        ("f32[4] dynamic-update-slice(f32[4], s32[2], s32[])", "one element type"),
        ("s32[2,2] dot(f32[2,2], f32[2,2]), lhs_contracting_dims={1}, rhs_contracting_dims={0}", "cannot give s32"),
        ("f32[3] bitcast(f32[2])", "as many bytes"),
        ("u32[5] bitcast-convert(u8[5,3])", "last dimension of 4"),
        (
            "f32[3] gather(f32[5,4], s32[3,1]), offset_dims={}, collapsed_slice_dims={0,1}, start_index_map={0}, "
            "index_vector_dim=1, slice_sizes={1,4}",
            "dimensions of size 1",
        ),
        (
            "f32[3] gather(f32[0], s32[3,1]), offset_dims={}, collapsed_slice_dims={0}, start_index_map={0}, "
            "index_vector_dim=1, slice_sizes={0}",
            "empty slices",
        ),
        (
            "f32[3] gather(f32[2,4], s32[3,1]), offset_dims={}, collapsed_slice_dims={1}, start_index_map={1}, "
            "operand_batching_dims={0}, start_indices_batching_dims={0}, index_vector_dim=1, slice_sizes={1,1}",
            "do not pair up",
        ),
        (
            "f32[1,2,3] convolution(f32[1,4,4], f32[3,2,3]), window={size=3}, dim_labels=b0f_0io->b0f, "
            "feature_group_count=2",
            "2 equal groups",
        ),
        ("f32[4] reduce-window(f32[4], f32[]), window={size=1 stride=0}, to_apply=add_f32", "positive"),
        ("f32[4] sort(f32[4]), dimensions={0}, to_apply=add_f32", "gives pred[]"),
        ("s32[] conditional(s32[], s32[]), branch_computations={negate_s32, negate_s32}", "each of 2 branches"),
        ("f32[4] all-reduce(f32[4]), replica_groups={{0,1},{1}}, to_apply=add_f32", "at most one replica group"),
        ('f32[4] custom-call(f32[3]), custom_call_target="Sharding"', "gives f32[3], not f32[4]"),
    ],
)
def test_malformed_instruction(text, cause):
    with pytest.raises(xb.Error, match=re.escape(cause)):
        Example(text.split("(")[0].split()[-1], text).module()


def test_a_new_elementwise_op_needs_only_its_record_its_element_rule_and_its_function():
    subprocess.run([sys.executable, "-m", "tests.ops.new_op"], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.parametrize("example", [e for e in EXAMPLES if OPS[e.opcode].indexing], ids=str)
def test_indexing_says_which_elements_a_result_reads(example):
    """All else in the operands may change, and the last element of the result stays."""
    module, arguments = example.module(), [np.asarray(each) for each in example.arguments()]
    body, op = module.entry_body, OPS[example.opcode]
    site = body.site(body[body.root], module.bodies)
    indexing, before = op.indexing(site), xb.evaluate(module, *arguments).leaves()
    last = [size - 1 for size in before[0].shape]
    others = []
    for number, argument in enumerate(arguments):
        assert indexing.at(number, before[0].shape + indexing.reduced) == argument.shape
        read = indexing.at(number, last + [slice(None)] * len(indexing.reduced))
        others.append(np.zeros_like(argument))
        others[-1][read] = argument[read]
    for a, b in zip(before, xb.evaluate(module, *others).leaves()):
        assert a[tuple(last)].tobytes() == b[tuple(last)].tobytes()
