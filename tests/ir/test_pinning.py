import numpy as np
import pytest

import xlabench as xb

MODULE = xb.parse("""
f { x = f32[2,3] parameter(0)\n ROOT n = f32[2,3] negate(x) }
ENTRY main {
  x = f32[2,3] parameter(0)
  pair = (f32[2,3], f32[3,2]) parameter(1)
  c = f32[2,3] call(x), to_apply=f
  t = f32[2,3] tanh(c)
  b = f32[6] bitcast(t)
  inner = (f32[2,3], f32[6]) tuple(c, b)
  ROOT out = (f32[2,3], (f32[2,3], f32[6])) tuple(x, inner)
}""")


def orders(shape):
    return [str(leaf.layout) for _, leaf in shape.leaves()]


@pytest.mark.parametrize("key", ["x", "main/x", 0, MODULE.entry.parameters[0]])
@pytest.mark.parametrize("layout", ["{0,1}", (0, 1), [0, 1], xb.Layout((0, 1))])
def test_a_parameter_is_pinned_in_the_signature(key, layout):
    pinned = MODULE.with_layouts({key: layout})
    assert str(pinned.signature.parameters[0]) == str(pinned["main/x"].shape) == "f32[2,3]{0,1}"
    assert pinned.signature.result == MODULE.signature.result


@pytest.mark.parametrize(
    "pins",
    [
        {"result{1,0}": "{0,1}"},
        {("ROOT", 1, 0): "{0,1}"},
        {"out": [None, ["{0,1}", None]]},
        {"result{1}": [(0, 1), (0,)]},
        {"inner{0}": "{0,1}"},
        {"c": "{0,1}"},
    ],
)
def test_an_element_of_the_result_is_pinned(pins):
    assert orders(MODULE.with_layouts(pins).signature.result) == ["{1,0}", "{0,1}", "{0}"]


def test_elements_of_a_tuple_parameter_are_pinned_one_by_one():
    pinned = MODULE.with_layouts({"pair{0}": "{0,1}", (1, 1): "{0,1}"})
    assert orders(pinned.signature.parameters[1]) == ["{0,1}", "{0,1}"]


@pytest.mark.parametrize("key", ["t", "n", "f/x"])
def test_pinning_changes_no_value_even_under_a_bitcast(key):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    pinned = MODULE.with_layouts({key: "{0,1}"})
    assert pinned[key].node.pinned
    assert xb.evaluate(pinned, x, (x, x.T)) == xb.evaluate(MODULE, x, (x, x.T))


def test_pinning_nothing_new_gives_the_same_object():
    pinned = MODULE.with_layouts({"t": "{0,1}"})
    assert MODULE.with_layouts({}) is MODULE
    assert pinned.with_layouts({"t": "{0,1}"}) is pinned


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ({"iner": "{0,1}"}, "did you mean 'inner'"),
        ({"t": "{0}"}, "cannot pin t"),
        ({"t": "columns"}, "cannot pin t.*not a layout"),
        ({"t": 3}, "cannot pin t"),
        ({"pair": "{0,1}"}, "is a tuple; give a list of 2"),
        ({"result{5}": "{0,1}"}, "cannot pin the result.*no element 5"),
        ({"t{0}": "{0,1}"}, "no element 0"),
        ({7: "{0,1}"}, "no parameter 7"),
        ([("t", "{0,1}")], "takes a dict"),
    ],
)
def test_a_bad_pin_says_what_is_wrong(pins, message):
    with pytest.raises(xb.Error, match=message):
        MODULE.with_layouts(pins)


def test_a_parameters_number_may_be_numpys():
    assert str(MODULE.with_layouts({np.int64(0): (0, 1)}).signature.parameters[0].layout) == "{0,1}"
