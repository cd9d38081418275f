import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given

from tests.core.strategies import literals, seeded
from xlabench.core import ElementType, Error, Literal, Shape
from xlabench.core.literal_text import literal_text, parse_literal

MATRIX = [[1, 2, 3], [4, 5, 6]]


def read(shape, text):
    return parse_literal(text, Shape.parse(shape))


@pytest.mark.parametrize(
    ("shape", "values", "buffer"),
    [
        ("s32[2,3]{0,1}", MATRIX, [1, 4, 2, 5, 3, 6]),
        ("s32[2,3]{0,1:PAD(3,5)}", MATRIX, [1, 4, 0, 2, 5, 0, 3, 6, 0, 0, 0, 0, 0, 0, 0]),
        ("s8[2,3]{1,0:FILL(lowest)T(2,2)}", MATRIX, [1, 2, 4, 5, 3, -128, 6, -128]),
        ("f32[1]{0:PAD(2)FILL(highest)}", [1], [1, np.inf]),
        ("f8e4m3fn[1]{0:PAD(2)FILL(highest)}", [1], [1, 448]),
        ("s4[3]{0:E(4)}", [1, -2, 3], [0xE1, 0x03]),
        ("pred[3]{0:E(1)}", [True, False, True], [0b101]),
        ("s32[<=3]", [7, 8], [7, 8, 0]),
    ],
)
def test_physical_buffers(shape, values, buffer):
    assert Literal.of(values, shape).physical().tolist() == buffer


@seeded
@given(literals())
def test_a_buffer_reads_back(literal):
    buffer = literal.physical()
    assert buffer.nbytes == literal.shape.byte_size
    assert Literal.from_physical(buffer, literal.shape) == literal
    assert Literal.from_physical(buffer.view(np.uint8), literal.shape) == literal


@seeded
@given(literals())
def test_text_reads_back_bit_for_bit(literal):
    assert parse_literal(literal_text(literal), literal.shape) == literal


@pytest.mark.parametrize("element_type", [t for t in ElementType if t.is_float and t.bits <= 16])
def test_every_narrow_float_reads_back(element_type):
    values = np.arange(2**element_type.bits).astype(f"u{element_type.byte_size}").view(element_type.dtype)
    literal = Literal.of(values)
    assert parse_literal(literal_text(literal), literal.shape) == literal


def test_a_sparse_literal_stores_indices_and_values():
    literal = Literal.sparse("f32[2,3]sparse{3}", [[1, 2], [0, 1]], [5, 7])
    assert [part.tolist() for part in literal.entries()] == [[[0, 1], [1, 2]], [7, 5]]
    assert literal.with_layout("{0,1}").physical().tolist() == [0, 0, 7, 0, 0, 5]
    assert literal.physical().nbytes == literal.shape.byte_size
    assert Literal.from_physical(literal.physical(), literal.shape) == literal
    assert literal_text(literal) == "{[0, 1]: 7, [1, 2]: 5}"
    assert read("f32[2,3]sparse{3}", literal_text(literal)) == literal
    assert Literal.of([0, -0.0, 2]).with_layout("sparse{2}").entries()[0].tolist() == [[1], [2]]


def test_a_huge_sparse_literal_needs_no_dense_array():
    literal = read("f32[1000000000,1000000000]sparse{4}", "{[5, 6]: 1.5}")
    assert literal_text(literal.with_layout("sparse{1}")) == "{[5, 6]: 1.5}"
    assert literal in {read("f32[1000000000,1000000000]sparse{4}", "{[5, 6]: 1.5}")}
    with pytest.raises(Error, match="does not fit in memory"):
        np.asarray(literal)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Literal.sparse("f32[9]sparse{1}", [1, 2], [1, 2]), "at most 1"),
        (lambda: Literal.of([1, 2], "f32[2]sparse{1}"), "at most 1"),
        (lambda: Literal.sparse("f32[9]sparse{2}", [1, 1], [1, 2]), "given twice"),
        (lambda: Literal.sparse("f32[9]sparse{2}", [9], [1]), "outside"),
        (lambda: Literal.of([1], "s32[1]{0:E(4)}").physical(), "do not fit"),
        (lambda: Literal.of([1], "u8[1]{0:PAD(2)FILL(-1)}").physical(), "cannot hold"),
        (lambda: Literal.from_physical(np.zeros(3, np.float32), "f32[4]"), "takes 16 bytes"),
        (lambda: Literal.of(1.0, "s32[]"), "got f64 values"),
        (lambda: Literal.of(-1, "u64[]"), "cannot hold"),
        (lambda: Literal.of(2, "pred[]"), "cannot hold"),
        (lambda: Literal.of(1j, "f32[]"), "got c128"),
        (lambda: Literal.of([[1], [2, 3]], "s32[2]"), "expected an array"),
        (lambda: Literal.of("one", "f32[]"), "expected an array"),
        (lambda: Literal.of([1, 2, 3], "f32[<=2]"), "got dimensions"),
        (lambda: Literal.of([1, 2, 3], "f32[?]"), "unknown size"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(Error, match=message):
        make()


def test_values_are_converted_where_no_meaning_is_lost():
    assert Literal.of(np.array([1.5], ">f8"), "f32[1]").value.tolist() == [1.5]
    assert Literal.of(np.array([3], ml_dtypes.int4), "bf16[1]").value.tolist() == [3]
    assert Literal.of(2**64 - 1, "u64[]").value == 2**64 - 1
    assert Literal.of(10**30, "f32[]").value == np.float32(1e30)


@pytest.mark.parametrize(
    ("shape", "written", "printed"),
    [
        ("f32[4]", "{0.1, 1e10, -0.0, 16777216}", "{0.1, 10000000000, -0.0, 16777216}"),
        ("f32[2]", "{-0,  1.0}", "{-0, 1.0}"),
        ("bf16[3]", "{nan, -nan(0x3f), 0.1}", "{nan, -nan(0x3f), 0.1001}"),
        ("s32[2,1]", "s32[2,1] { /*i0=0*/ {1}, { 2 } }", "{{1}, {2}}"),
        ("(c64[], (pred[2], ()))", "( (1,2), ({1,false}, ()) )", "((1, 2), ({true, false}, ()))"),
        ("(f32[1], s32[])", "(f32[1], s32[]) (f32[1] {1}, 2)", "({1}, 2)"),
        ("f32[2,0,3]", "{ {}, {} }", "{{}, {}}"),
        ("f32[9]sparse{3}", "f32[9]{3: 4, 1: 2}", "{[1]: 2, [3]: 4}"),
    ],
)
def test_spellings(shape, written, printed):
    literal = read(shape, written)
    assert literal_text(literal) == printed
    assert pickle.loads(pickle.dumps(literal)) == literal == read(shape, printed)


@pytest.mark.parametrize(
    ("shape", "text", "message"),
    [
        ("f32[3]", "{1, 2}", "needs 3 numbers, got 2"),
        ("f32[2,2]", "{{1, 2, 3}, {4}}", "braces"),
        ("s8[3]", "{1, 128, 2}", "'128' is not a value that s8"),
        ("f32[0,4000000000,1000000000]", "{}", "cannot have the shape"),
        ("f32[1000000000,0]", "{}", "braces"),
        ("s32[]", "1.5", "'1.5' is not"),
        ("f16[]", "1e6", "'1e6' is not"),
        ("f32[]", "nan(0x0)", r"'nan\(0x0\)' is not"),
        ("(f32[], f32[])", "(1)", "needs 2 values"),
        ("f32[2,2]sparse{1}", "{[1]: 2}", "needs entries"),
    ],
)
def test_bad_text(shape, text, message):
    with pytest.raises(Error, match=message):
        read(shape, text)


def test_a_scalar_converts_to_a_python_number():
    assert (float(Literal.of(1.5, "bf16[]")), int(Literal.of([7]))) == (1.5, 7)
    assert Literal.of(True) and not Literal.of(0.0)
    with pytest.raises(Error, match="not one number"):
        float(Literal.of([1, 2]))


def test_a_shape_is_not_made_from_text_by_mistake():
    with pytest.raises(Error, match=r"Shape\.parse"):
        Shape("f32[2]")


def test_a_literal_slices_and_formats_as_python_values_do():
    assert Literal.of((1, 2.0, 3))[1:] == Literal.of((2.0, 3))
    assert (f"{Literal.of(1.5):.2f}", complex(Literal.of(1j))) == ("1.50", 1j)
    with pytest.raises(Error, match=r"write Literal\.of"):
        Literal([1, 2], "f32[2]")
