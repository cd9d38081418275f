import numpy as np
import pytest

import xlabench as xb

pytest.importorskip("jax")


def bitcast(source, target):
    module = xb.parse(f"x = {source} parameter(0)\n y = {target} bitcast(x)")
    shape = module.signature.parameters[0]
    values = np.arange(shape.size).reshape(shape.dimensions)
    return module, (values % 2 if "pred" in source + target else values).astype(shape.element_type.dtype)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("s32[2,3]{0,1}", "u8[4,6]{0,1}"),
        ("u8[24]", "s32[2,3]{0,1}"),
        ("u8[4]", "pred[2,2]"),
        ("pred[4]", "s32[]"),
        ("f32[]", "s32[]"),
        ("f32[4,6]{1,0:T(2,2)}", "f32[6,4]{0,1:T(2,2)}"),
    ],
)
def test_xla_reads_the_same_bytes(source, target):
    module, x = bitcast(source, target)
    assert xb.compile(module, "xla-cpu")(x) == xb.evaluate(module, x)


def test_a_bitcast_that_depends_on_tiles_compiles_but_does_not_run():
    module, x = bitcast("f32[4,4]{1,0:T(2,2)}", "f32[16]")
    executable = xb.compile(module, "xla-cpu")
    with pytest.raises(xb.Error, match="XLA gets no tiles"):
        executable(x)
