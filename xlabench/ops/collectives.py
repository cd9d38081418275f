"""Ops that communicate between the simulated devices of a run."""

from collections.abc import Sequence

import numpy as np

from xlabench.core import Array, EvaluationError, Shape, ShapeError, Value
from xlabench.ops.attributes import BOOL, CALLEE, INT, INT_LISTS, INTS, TEXT, Attribute
from xlabench.ops.checks import (
    arrays,
    check_call,
    check_same_dimensions,
    common_type,
    listed,
    one_or_tuple,
    parts_of,
    resized,
    scalars_of,
    single_dimension,
)
from xlabench.ops.combining import combiner, fold_last_axis
from xlabench.ops.numeric import convert, pack, widen, zeros
from xlabench.ops.record import Site, op
from xlabench.ops.replica_groups import device_of, own_group, parse_groups
from xlabench.ops.traits import Trait

# Every device must reach each collective, and in the same order, so passes treat them as side effects.
_COLLECTIVE = Trait.SIDE_EFFECT | Trait.COLLECTIVE
_CHANNEL = {"channel_id": Attribute(INT, "Present where partitions communicate, rather than replicas.", None)}
_GROUPS = {**_CHANNEL, "replica_groups": Attribute(TEXT, "Who takes part together; {} is everyone.", "{}")}
_GLOBAL = {**_GROUPS, "use_global_device_ids": Attribute(BOOL, "Whether the groups list devices.", False)}
_REDUCER = {"to_apply": Attribute(CALLEE, "Combines two devices' elements.")}
_DIMENSION = {"dimensions": Attribute(INTS, "The one dimension along which the devices' parts lie.")}


@op("replica-id", lambda site: Shape.array("u32"), traits=Trait.SIDE_EFFECT, examples=["u32[] replica-id()"])
def _replica_id(site: Site) -> Array:
    """The number of the replica that runs it."""
    return np.array(site.runtime.device // site.runtime.options.partitions, np.uint32)


@op("partition-id", lambda site: Shape.array("u32"), traits=Trait.SIDE_EFFECT, examples=["u32[] partition-id()"])
def _partition_id(site: Site) -> Array:
    """The number of the partition that runs it."""
    return np.array(site.runtime.device % site.runtime.options.partitions, np.uint32)


def _from_group(site: Site, operands: Sequence[Array]) -> tuple[list[list[Array]], int]:
    """Each operand as every device of the group has it, and this device's place in the group."""
    brought, group = site.runtime.exchange(operands), own_group(site)
    if not group:
        raise EvaluationError(f"device {site.runtime.device} is in none of the groups {site['replica_groups']}")
    return [[brought[device][i] for device in group] for i in range(len(operands))], group.index(site.runtime.device)


def _group_size(site: Site, whole: Shape | None, part: Shape | None) -> int:
    """How many parts make a whole: what the groups say, or what the stated shapes do where groups leave it open."""
    groups, axis = parse_groups(site["replica_groups"]), site["dimensions"][0]
    if groups and (site["channel_id"] is None or site["use_global_device_ids"]):
        return len(groups[0])
    if whole is None or part is None or whole.rank != part.rank:
        raise ShapeError("needs replica_groups, or a result shape of its operand's rank, to know the group's size")
    return max(int(whole.dimensions[axis] // max(part.dimensions[axis], 1)), 1)


def _stated_part(site: Site) -> Shape | None:
    return None if site.declared is None else next(iter(parts_of(site.declared)), None)


def _check_group_size(site: Site, actual: int, whole: Shape, part: Shape) -> None:
    axis = site["dimensions"][0]
    if part.dimensions[axis] * actual != whole.dimensions[axis]:
        needed = _group_size(site, whole, part)
        raise EvaluationError(
            f"its shapes need a group of {needed} devices, got {actual}; pass replicas= or partitions="
        )


def _all_reduce_shape(site: Site) -> Shape:
    parse_groups(site["replica_groups"])
    for scalar in scalars_of(arrays(site)):
        check_call(site.callee("to_apply"), [scalar, scalar], scalar)
    return one_or_tuple(site.operands)


def _reduced(site: Site, parts: Sequence[Array]) -> Array:
    combine, rows = combiner(site, [np.stack(parts, -1)])
    return fold_last_axis(combine, rows)[0]


def _operand_elements(site: Site) -> int:
    return sum(shape.size for shape in site.operands)


def _all_reduce(site: Site, *operands: Array) -> Value:
    return pack([_reduced(site, parts) for parts in _from_group(site, operands)[0]])


for _opcode, _summary in (
    ("all-reduce", "Each operand combined over the devices of a group."),
    ("cross-replica-sum", "The older name of all-reduce."),
):
    op(
        _opcode,
        _all_reduce_shape,
        summary=_summary,
        attributes=_GLOBAL | _REDUCER,
        traits=_COLLECTIVE | Trait.APPLIES_SCALARS,
        flops=_operand_elements,
        examples=[f"(f32[2], f32[3]) {_opcode}(f32[2], f32[3]), to_apply=add_f32"],
    )(_all_reduce)


def _all_gather_shape(site: Site) -> Shape:
    axis = single_dimension(site, min(shape.rank for shape in arrays(site)))
    count = _group_size(site, _stated_part(site), site.operands[0])
    return one_or_tuple([resized(shape, axis, shape.dimensions[axis] * count) for shape in site.operands])


@op(
    "all-gather",
    _all_gather_shape,
    attributes=_GLOBAL | _DIMENSION,
    traits=_COLLECTIVE,
    examples=["f32[2,3] all-gather(f32[2,3]), replica_groups={{0}}, dimensions={1}"],
)
def _all_gather(site: Site, *operands: Array) -> Value:
    """Each operand from every device of a group, joined along a dimension."""
    gathered, _ = _from_group(site, operands)
    _check_group_size(site, len(gathered[0]), parts_of(site.shape)[0], site.operands[0])
    return pack([np.concatenate(parts, site["dimensions"][0]) for parts in gathered])


def _reduce_scatter_shape(site: Site) -> Shape:
    _all_reduce_shape(site)
    axis = single_dimension(site, min(shape.rank for shape in site.operands))
    count = _group_size(site, site.operands[0], _stated_part(site))
    if any(shape.dimensions[axis] % count for shape in site.operands):
        raise ShapeError(f"cannot split dimension {axis} of {listed(site.operands)} among {count} devices")
    return one_or_tuple([resized(shape, axis, shape.dimensions[axis] // count) for shape in site.operands])


@op(
    "reduce-scatter",
    _reduce_scatter_shape,
    attributes=_GLOBAL | _DIMENSION | _REDUCER,
    traits=_COLLECTIVE | Trait.APPLIES_SCALARS,
    flops=_operand_elements,
    examples=["f32[4] reduce-scatter(f32[4]), replica_groups={{0}}, dimensions={0}, to_apply=add_f32"],
)
def _reduce_scatter(site: Site, *operands: Array) -> Value:
    """An all-reduce of which each device keeps its own part along a dimension."""
    (gathered, place), (axis,) = _from_group(site, operands), site["dimensions"]
    _check_group_size(site, len(gathered[0]), site.operands[0], parts_of(site.shape)[0])
    return pack([_reduced(site, [np.split(x, len(parts), axis)[place] for x in parts]) for parts in gathered])


def _all_to_all_shape(site: Site) -> Shape:
    operands, groups = arrays(site), parse_groups(site["replica_groups"])
    if site["dimensions"]:
        if len(operands) != 1:
            raise ShapeError(f"splits one array, or none, got {listed(operands)}")
        count, result = operands[0].dimensions[single_dimension(site, operands[0].rank)], operands[0]
    else:
        check_same_dimensions(operands)
        common_type(operands)
        count, result = len(operands), Shape.tuple_of(operands)
    if groups and count % len(groups[0]):
        raise ShapeError(f"cannot split {listed(operands)} among {len(groups[0])} devices")
    return result


@op(
    "all-to-all",
    _all_to_all_shape,
    attributes={**_GROUPS, "dimensions": Attribute(INTS, "The dimension to split; none sends whole operands.", ())},
    traits=_COLLECTIVE,
    examples=[
        "f32[2,3] all-to-all(f32[2,3]), replica_groups={{0}}, dimensions={0}",
        "(f32[3]) all-to-all(f32[3]), replica_groups={{0}}",
    ],
)
def _all_to_all(site: Site, *operands: Array) -> Value:
    """Each device's k-th part goes to the k-th device of the group, which keeps what it gets in order."""
    gathered, place = _from_group(site, operands)
    count, axes = len(gathered[0]), site["dimensions"]
    if operands[0].shape[axes[0]] % count if axes else len(operands) != count:
        raise EvaluationError(f"cannot split {listed(site.operands)} among {count} devices")
    if not axes:
        return tuple(gathered[place])
    return np.concatenate([np.split(x, count, axes[0])[place] for x in gathered[0]], axes[0])


def _ragged_all_to_all_shape(site: Site) -> Shape:
    source, target, *tables = arrays(site)
    parse_groups(site["replica_groups"])
    check_same_dimensions(tables)
    common_type([source, target])
    if not all(t.element_type.is_integer and t.rank == 1 for t in tables):
        raise ShapeError(f"needs vectors of integers as offsets and sizes, got {listed(tables)}")
    if not source.rank or not target.rank or source.dimensions[1:] != target.dimensions[1:]:
        raise ShapeError(f"needs an input and an output with rows of one shape, got {listed([source, target])}")
    return target


@op(
    "ragged-all-to-all",
    _ragged_all_to_all_shape,
    attributes=_GROUPS,
    traits=_COLLECTIVE,
    examples=["f32[5] ragged-all-to-all(f32[4], f32[5], s32[1]={1}, s32[1]={2}, s32[1]={3}, s32[1]={2})"],
)
def _ragged_all_to_all(
    site: Site, x: Array, output: Array, starts: Array, sizes: Array, offsets: Array, _: Array
) -> Array:
    """Runs of rows sent between devices: (input, output, input offsets, send sizes, output offsets, receive sizes)."""
    (sources, *tables), place = _from_group(site, (x, starts, sizes, offsets))
    result, result_type = convert(output, site.shape.element_type).copy(), site.shape.element_type
    if starts.size % len(sources):
        raise EvaluationError(f"cannot split {starts.size} runs among {len(sources)} devices")
    for source, *runs in zip(sources, *tables):
        for start, size, offset in zip(*(np.split(widen(table), len(sources))[place].tolist() for table in runs)):
            if min(start, size, offset) < 0 or start + size > len(source) or offset + size > len(result):
                raise EvaluationError(f"cannot move {size} rows from row {start} to row {offset}")
            result[offset : offset + size] = convert(source[start : start + size], result_type)
    return result


def _broadcast_shape(site: Site) -> Shape:
    parse_groups(site["replica_groups"])
    return one_or_tuple(arrays(site, 1 + site["has_dynamic_root"])[: len(site.operands) - site["has_dynamic_root"]])


@op(
    "collective-broadcast",
    _broadcast_shape,
    attributes={**_GROUPS, "has_dynamic_root": Attribute(BOOL, "Whether a last operand names the sender.", False)},
    traits=_COLLECTIVE,
    examples=["f32[3] collective-broadcast(f32[3]), replica_groups={{0}}"],
)
def _collective_broadcast(site: Site, *operands: Array) -> Value:
    """The operand of the first device in the group. A device in no group gets zeros."""
    if site["has_dynamic_root"]:
        raise EvaluationError("a sender that is chosen at run time is not supported")
    brought, group = site.runtime.exchange(operands), own_group(site)
    return pack(brought[group[0]]) if group else zeros(site.shape)


def _permute_shape(site: Site) -> Shape:
    pairs = site["source_target_pairs"]
    if any(len(pair) != 2 or min(pair) < 0 for pair in pairs):
        raise ShapeError(f"needs pairs of a source and a target, got {INT_LISTS.show(pairs)}")
    if site["slice_sizes"] and len(site.operands) == 4:
        return site.operands[1]
    if any(len(set(ends)) != len(pairs) for ends in zip(*pairs)):
        raise ShapeError(
            f"needs each device at most once as a source and once as a target, got {INT_LISTS.show(pairs)}"
        )
    return one_or_tuple(arrays(site))


@op(
    "collective-permute",
    _permute_shape,
    attributes={
        **_CHANNEL,
        "source_target_pairs": Attribute(INT_LISTS, "Who sends to whom."),
        "slice_sizes": Attribute(INT_LISTS, "The boxes that the in-place form moves.", ()),
    },
    traits=_COLLECTIVE,
    examples=["f32[3] collective-permute(f32[3]), source_target_pairs={{0,0}}"],
)
def _collective_permute(site: Site, *operands: Array) -> Value:
    """The operand of the device that sends to this one, or zeros where none does."""
    if site["slice_sizes"]:
        raise EvaluationError("the in-place form, with slice_sizes, is not supported")
    brought = site.runtime.exchange(operands)
    senders = {device_of(site, target): device_of(site, source) for source, target in site["source_target_pairs"]}
    return pack(brought[senders[site.runtime.device]]) if site.runtime.device in senders else zeros(site.shape)
