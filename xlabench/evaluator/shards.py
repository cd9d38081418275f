"""Whole arrays and each device's shards of them, at the entry and the root of a partitioned module."""

from collections.abc import Iterator, Sequence

import numpy as np

from xlabench.core import Array, EvaluationError, Shape, Value
from xlabench.core.nesting import leaves, nest
from xlabench.ir import Node


def global_shape(node: Node) -> Shape:
    return node.shape.with_arrays(leaf if tiles is None else _whole(leaf, tiles) for leaf, tiles in _arrays(node))


def split(value: Value, parameter: Node, count: int) -> list[Value]:
    """What each device takes."""
    shards: list[list[Array]] = []
    for array, (shape, tiles) in zip(leaves(value), _arrays(parameter)):
        places = {} if tiles is None else _places(shape, tiles, count)
        shards.append([array[places.get(device, ...)] for device in range(count)])
    return [nest(parameter.shape, (each[device] for each in shards)) for device in range(count)]


def join(values: Sequence[Value], root: Node) -> Value:
    """The whole of what the devices gave."""
    wholes = []
    for shards, (shape, tiles) in zip(zip(*map(leaves, values)), _arrays(root)):
        whole = shards[0]
        if tiles is not None:
            whole = np.empty(_whole(shape, tiles).dimensions, whole.dtype)
            for device, place in _places(shape, tiles, len(values)).items():
                whole[place] = shards[device]
        wholes.append(whole)
    return nest(root.shape, iter(wholes))


def _arrays(node: Node) -> Iterator[tuple[Shape, Array | None]]:
    """Each array's shape on one device, and the devices of its tiles."""
    sharding = node.sharding
    for number, shape in enumerate(node.shape.arrays):
        own = sharding.elements[number] if sharding and number < len(sharding.elements) else sharding
        yield shape, own.devices if own and shape.rank else None


def _whole(shape: Shape, tiles: Array) -> Shape:
    if tiles.ndim != shape.rank + 1:
        raise EvaluationError(f"a sharding of {tiles.ndim - 1} dimensions does not fit {shape.text(layout=False)}")
    return Shape.array(shape.element_type, [size * count for size, count in zip(shape.dimensions, tiles.shape)])


def _places(shape: Shape, tiles: Array, count: int) -> dict[int, tuple[slice, ...]]:
    if sorted(tiles.flat) != list(range(count)):
        raise EvaluationError(f"the sharding of {shape.text(layout=False)} is not over the module's {count} partitions")
    return {
        int(device): tuple(slice(i * size, (i + 1) * size) for i, size in zip(index, shape.dimensions))
        for index, device in np.ndenumerate(tiles)
    }
