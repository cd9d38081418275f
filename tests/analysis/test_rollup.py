import pytest

import xlabench as xb
from xlabench.analysis.rollup import merged_scopes, scope_tree


@pytest.mark.parametrize(
    ("scopes", "merged"),
    [
        (["layer_0/mlp", "layer_1/mlp", "layer_3/mlp", "head"], ["layer_0–1,3/mlp", "head"]),
        (["block_08", "block_09", "block_10"], ["block_08–10"]),
        (["step#", "step1", "step2"], ["step#", "step1–2"]),
        (["a1", "a" + "1" * 5000], ["a1", "a" + "1" * 5000]),
    ],
    ids=["runs", "leading zeros", "a hash", "a long number"],
)
def test_merged_scopes(scopes, merged):
    assert merged_scopes(scopes) == merged


def test_scopes_of_any_depth_can_be_shown():
    module = xb.parse(f'x = f32[8] parameter(0)  ROOT y = abs(x), metadata={{op_name="{"deep/" * 3000}abs"}}')
    assert "deep" in xb.views.html(xb.cost(module))


def test_a_scope_whose_own_instructions_are_most_of_it_stays_in_the_outline():
    module = xb.parse("""HloModule m
        ENTRY e { x = f32[] parameter(0), metadata={op_name="f/block/mul"}
                  ROOT y = f32[] negate(x), metadata={op_name="f/block/norm/neg"} }""")
    tree = scope_tree([(module["x"], 90), (module["y"], 10)])
    assert [(name, part.figure) for name, part in tree.outline(4)] == [("f/block", 100)]
