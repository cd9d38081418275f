import numpy as np
import pytest

import xlabench as xb
from xlabench.ir import Sharding
from xlabench.ir.mesh import Mesh, MeshAxis

MESHES = 'frontend_attributes={xla.sdy.meshes={mesh = #sdy.mesh<["a"=2, "b"=4]>}}'


def parameter(annotation, shape="f32[8,8]", header=MESHES):
    return xb.parse(f"HloModule m, {header}\nENTRY e {{ ROOT p = {shape} parameter(0), {annotation} }}")["p"]


def shardy(text):
    return 'frontend_attributes={xla.sdy.sharding="#sdy.sharding<%s>"}' % text.replace('"', '\\"')  # noqa: UP031


@pytest.mark.parametrize(
    ("annotation", "spelt", "shard"),
    [
        ("sharding={replicated}", "P(None, None)", (8, 8)),
        ("sharding={devices=[2,4]<=[8]}", 'P("a", "b")', (4, 2)),
        ("sharding={devices=[4,2]<=[2,4]T(1,0)}", 'P("b", "a")', (2, 4)),
        ("sharding={devices=[8,1]0,4,1,5,2,6,3,7}", 'P(("b", "a"), None)', (1, 8)),
        ("sharding={devices=[1,4,2]<=[2,4]T(1,0) last_tile_dim_replicate}", 'P(None, "b")', (8, 2)),
        ('sharding={devices=[2,1,4]<=[8] last_tile_dims={replicated} metadata={op_name="x"}}', 'P("a", None)', (4, 8)),
        ("sharding={devices=[4,2]<=[8]}", 'P(("a", "b:(1)2"), "b:(2)2")', (2, 4)),
        ("sharding={devices=[2,4]0,1,2,3,4,5,7,6}", "2×4 tiles", (4, 2)),
        ("sharding={maximal device=3}", "on device 3", (8, 8)),
        ("sharding={single_device[device_id=5]}", "on device 5", (8, 8)),
        ("sharding={manual}", "manual", (8, 8)),
        ("sharding={unknown shard_as 1}", "unknown", (8, 8)),
        ("sharding={mesh['x'=2,'y'=2] [{'x'}, {}], replicated={'y'}}", 'P("x", None)', (4, 8)),
        (
            "sharding={mesh['x'=2,'y'=4], [{?},{'y':(1)2}], unreduced={'x'}}",
            'P(P.UNCONSTRAINED, "y:(1)2", unreduced={"x"})',
            (8, 4),
        ),
        ("sharding={mesh['x'=2,'y'=2], device_ids=([2,2]T(1,0)), [{'x','y'}, {}]}", 'P(("x", "y"), None)', (2, 8)),
        ("sharding={mesh[], replicated}", "P(None, None)", (8, 8)),
        (shardy('@mesh, [{"b", ?}p1, {"a"}]'), 'P("b", "a")', (2, 4)),
        (shardy('mesh<["z"=2], device_ids=[1, 0]>, [{}, {"z"}]'), 'P(None, "z")', (8, 4)),
    ],
)
def test_every_form(annotation, spelt, shard):
    sharding = parameter(annotation).sharding
    assert (str(sharding), sharding.shard_shape.dimensions) == (spelt, shard)
    assert len(xb.views.html(sharding)) < 50_000


def test_a_tuple():
    sharding = parameter(
        "sharding={{replicated}, {devices=[2,4]<=[8] last_tile_dim_replicate}}", "(s32[], (f32[6]))"
    ).sharding
    assert (str(sharding), sharding.shard_shape.text(layout=False)) == ('(P(), P("a"))', "(s32[], (f32[3]))")


def test_specs_go_to_tiles_and_back_as_in_jax():
    jax = pytest.importorskip("jax")
    mesh, theirs = Mesh((("a", 2), ("b", 3), ("c", 4))), jax.sharding.AbstractMesh((2, 3, 4), ("a", "b", "c"))
    rng = np.random.default_rng(0)
    for _ in range(20):
        names, places = rng.permutation(list("abc")).tolist(), rng.integers(3, size=3)
        entries = [tuple(name for name, place in zip(names, places) if place == d) for d in range(2)]
        spec = tuple(tuple(map(MeshAxis, each)) for each in entries)
        text = str(jax.sharding.NamedSharding(theirs, jax.P(*entries))._to_xla_hlo_sharding(2))
        for sharding in (Sharding(text), Sharding.of_spec(spec, mesh), Sharding.named(spec, mesh)):
            assert sharding.of(xb.Shape.parse("f32[24,24]"), {"mesh": mesh}).axes == spec


PRODUCT = xb.computation("f32[8,6]", "f32[6,4]")(lambda x, w: x @ w)


@pytest.mark.parametrize(
    ("shardings", "mesh", "message"),
    [
        ({"x": ("dta",)}, {"data": 2}, "no axis 'dta'; did you mean 'data'"),
        ({"x": (None, "data")}, {"data": 4}, r"does not divide f32\[8,6\]: dimension 1"),
        ({"x": ("data", None, None)}, {"data": 2}, "does not fit"),
        ({"x": ("data", "data")}, {"data": 2}, "only once"),
        ({"x": ("data",)}, None, "a mesh is a dict"),
        ({"x": ("data",)}, {"data": 0}, "positive size"),
        ({"x": 3}, {"data": 2}, "is a spec such as"),
        ({"y": ()}, {"data": 2}, "no instruction 'y'"),
    ],
)
def test_what_cannot_be_stated(shardings, mesh, message):
    with pytest.raises(xb.Error, match=message):
        xb.with_shardings(PRODUCT, shardings, mesh=mesh)


def test_shardings_survive_printing_and_a_change_of_mesh():
    module = xb.with_shardings(PRODUCT, {"x": 'P("data", "model")', "result": "data"}, mesh={"data": 2, "model": 2})
    wider = xb.parse(str(xb.with_shardings(module, {"w": ["model"]}, mesh=(4, 3))))
    shards = [each.sharding.shard_shape.dimensions for each in (*wider.entry.parameters, wider.entry.root)]
    assert shards == [(2, 2), (2, 4), (2, 4)] and wider.header.partitions == 12


def test_a_large_mesh_has_a_small_display():
    module = xb.with_shardings(
        xb.computation("f32[512,512,8]")(lambda x: x), {0: ("a", "b", "c")}, mesh={"a": 64, "b": 64, "c": 8}
    )
    assert len(xb.views.html(module.entry.root.sharding)) < 200_000


@pytest.mark.parametrize(
    "text", ["{devices=[0,1]<=[0]}", "{mesh['a'=4], [{'a':(0)0}, {}]}", "{maximal device=" + "9" * 5000 + "}"], ids=len
)
def test_impossible_numbers_get_an_error(text):
    with pytest.raises(xb.Error):
        repr(parameter(f"sharding={text}").sharding)
