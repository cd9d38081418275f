import pytest

import xlabench as xb
from xlabench.ir import Metadata, Source
from xlabench.ir.metadata import users_frame


@pytest.mark.parametrize(
    ("op_name", "scope", "phase"),
    [
        ("jit(f)/add", "", "forward"),
        ("jit(f)/jvp(layer_3)/attention/bqhd,bkhd->bhqk/dot_general", "layer_3/attention", "forward"),
        ("jit(f)/transpose(jvp(a/b))/jit(_where)/select_n", "a/b", "backward"),
        ("jit(f)/transpose(jvp(jit(inner)))/vmap()/norm/while/body/closed_call/mul", "norm", "backward"),
        ("jit(f)/transpose(jvp(a))/b/jvp(a)/b/checkpoint/rematted_computation/dot_general", "a/b", "recomputed"),
        ("jit(f)/Block/Block/cond/branch_1_fun/add;jit(f)/other/mul", "Block/Block", "forward"),
        ("jit(f)/jvp(model)/while/body/eval_jaxpr/layer/mul", "model/layer", "forward"),
        ("model/dense_1/MatMul", "model/dense_1", "forward"),
    ],
)
def test_scopes_leave_out_transforms_and_repeats(op_name, scope, phase):
    metadata = Metadata.of(op_name)
    assert (metadata.scope, metadata.phase) == (scope, phase)


def test_the_line_is_the_innermost_outside_libraries():
    flax, mine = Source("/env/lib/python3.12/site-packages/flax/linen/linear.py", 9), Source("/home/me/model.py", 4)
    assert users_frame([flax, mine, Source("/home/me/train.py", 1)]) == mine
    assert users_frame([flax]) == flax


CALLED = """
HloModule m, replica_count=2, input_output_alias={ {}: (1, {}, may-alias) }
inner { a = f32[8] parameter(0)
  ROOT n = f32[8] negate(a), metadata={op_name="deep/neg"} }
ENTRY e {
  x = f32[8] parameter(0), sharding={devices=[2,2]<=[2,2]T(1,0) last_tile_dim_replicate}, metadata={op_name="p['w']"}
  y = f32[8] parameter(1)
  c = f32[8] call(x), to_apply=inner, metadata={op_name="jit(f)/net/a/jit(g)" source_file="m.py" source_line=3}
  ROOT d = f32[8] call(c), to_apply=inner, metadata={op_name="jit(f)/net/b/jit(g)" source_file="m.py" source_line=4}
}"""


def test_a_callee_takes_its_callers_scope_and_line_and_keeps_them_when_inlined():
    module = xb.parse(CALLED)
    assert (module["n"].scope, module["n"].source.line) == ("net/deep", 3)
    inlined = xb.parse(str(xb.optimize(module, ["call-inliner"])))
    found = [(each.scope, each.source.line) for each in inlined.entry.instructions if each.opcode == "negate"]
    assert found == [("net/a/deep", 3), ("net/b/deep", 4)]


def test_the_header_shardings_and_argument_paths_are_typed():
    module = xb.parse(CALLED)
    assert (module.header.replicas, module.donated) == (2, {1})
    assert module["p['w']"] == module["x"] and (module["x"].label, module["y"].label) == ("p['w']", "y")
    assert module["x"].sharding.devices.tolist() == [[0, 2], [1, 3]]
    assert module["x"].sharding.shard_shape.dimensions == (4,)


@pytest.mark.parametrize("file", ["/tmp/ipykernel_7/1.py", "<ipython-input-3-ab>", "/tmp/ipython-input-123456.py"])
def test_the_cells_of_jupyter_ipython_and_colab_are_known(file):
    module = xb.parse(f'x = f32[] parameter(0), metadata={{source_file="{file}" source_line=2}}')
    assert module["x"].source.is_in_cell
