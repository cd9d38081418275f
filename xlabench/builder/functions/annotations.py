"""Names, layouts, shardings and scopes, which change no value."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from xlabench.builder.builder import SCOPES, Builder, emit
from xlabench.builder.location import mistake, reports_mistakes
from xlabench.builder.tracer import Tracer
from xlabench.core import Error, Layout, Shape
from xlabench.ir import Sharding
from xlabench.ir.mesh import Mesh
from xlabench.ir.sharding import spec_from
from xlabench.ops import Trait


@contextlib.contextmanager
def named_scope(name: str) -> Iterator[None]:
    """Put the instructions that are built inside in a scope, as `jax.named_scope` does. It is also a decorator.

    Args:
        name: What `.scope` and every figure by scope will call it, after the scopes around it.

    Example:
        >>> x = xb.Builder().parameter("f32[4]")
        >>> with xb.hlo.named_scope("layer"), xb.hlo.named_scope("gate"):
        ...     y = np.tanh(x)
        >>> x.owner.build(y).entry.root.scope
        'layer/gate'
    """
    if not isinstance(name, str) or not name or set(name) & set("();"):
        raise mistake(f"a scope's name is text without parentheses or semicolons, got {name!r}")
    token = SCOPES.set((*SCOPES.get(), name))
    try:
        yield
    finally:
        SCOPES.reset(token)


@reports_mistakes
def annotate(
    x: Tracer,
    name: str | None = None,
    *,
    layout: Layout | str | tuple[int, ...] | None = None,
    sharding: Sharding | str | Sequence[str | Sequence[str] | None] | None = None,
    mesh: Mapping[str, int] | None = None,
) -> Tracer:
    """Give a name, a layout or a sharding to the instruction that made a value.

    Args:
        x: The value.
        name: The instruction's name. A number is added if it is taken.
        layout: Such as "{0,1}". It is pinned, as by `Module.with_layouts`.
        sharding: HLO's text, such as "{devices=[2,1]<=[2]}", or with `mesh` the axes that each dimension is split over.
        mesh: The size of each axis of the devices, such as {"data": 2, "model": 4}.

    Returns:
        `x` itself. A value that has no buffer of its own, such as a tuple's element, gets its layout from a `copy`.

    Example:
        >>> x = xb.Builder().parameter("f32[4,2]")
        >>> xb.hlo.annotate(x @ x.T, "gram", layout="{0,1}", sharding=("data", None), mesh={"data": 2})
        %gram: f32[4,4]{0,1}
    """
    if not isinstance(x, Tracer):
        raise mistake(f"annotate needs a value of a computation, got {type(x).__name__}")
    fields: dict[str, Any] = {}
    shape = None if layout is None else x.shape.with_layout(layout)
    if sharding is not None:
        fields["sharding"], devices = _sharding(x.shape, sharding, mesh)
    if shape is not None:
        x = emit("copy", x) if x.node.has(Trait.FORWARDS) else x
        fields |= {"shape": shape, "pinned": True}
        if (literal := x.node.attrs.get("value")) is not None:
            fields["attrs"] = {"value": literal.with_layout(shape.layout)}
    owner: Builder = x.owner
    if sharding is not None and devices > 1:
        owner.parts.declare("num_partitions", str(devices))
    owner.change(x, name=name, **fields)
    return x


def _sharding(shape: Shape, given: Any, axes: Mapping[str, int] | None) -> tuple[Sharding, int]:
    """The sharding, and the number of devices that it is for."""
    if isinstance(given, Sharding) or (isinstance(given, str) and (axes is None or "{" in given)):
        sharding = Sharding(given if isinstance(given, str) else given.text)
        if not sharding.text.startswith("{") or any(each.kind == "unknown" for each in sharding.leaves):
            raise Error(f'a sharding reads as "{{devices=[2,1]<=[2]}}" or "{{replicated}}", not {given!r}')
        count = max((each.devices.size for each in sharding.leaves if each.devices is not None), default=1)
    else:
        mesh = Mesh.of(axes)
        sharding, count = Sharding.named(spec_from(given, shape), mesh), mesh.size
    sharding.of(shape).check()
    return sharding, count
