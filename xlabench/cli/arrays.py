"""Arguments and results in `.npz` files."""

import zipfile
import zlib
from collections.abc import Sequence

import numpy as np

import xlabench as xb
from xlabench.core import Array, ElementType, Shape, Value
from xlabench.core.nesting import nest


def read_arguments(module: xb.Module, file: str) -> list[Value]:
    """By the parameters' names, or in order as `np.savez(file, *arrays)` writes them. A tuple takes several."""
    arrays = _read(file)
    parameters = module.entry.parameters
    shapes = Shape.tuple_of(each.shape for each in parameters)
    names = [".".join((each.name, *map(str, path))) for each in parameters for path, _ in each.shape.leaves()]
    paths = [".".join((each.label, *map(str, path))) for each in parameters for path, _ in each.shape.leaves()]
    for keys in (paths, names, [f"arr_{number}" for number in range(len(names))]):
        if arrays.keys() == set(keys):
            values = (_typed(arrays[key], shape) for key, (_, shape) in zip(keys, shapes.leaves()))
            return list(nest(shapes, values))
    raise xb.Error(
        f"{file} has the arrays ({listed(list(arrays))}), but {module.name} takes ({listed(paths)}); "
        "save them under those names, or in order with np.savez(file, *arrays)"
    )


def write_result(result: xb.Literal, file: str) -> None:
    with open(file, "wb") as stream:  # Given a name, NumPy would add a suffix to it.
        np.savez(stream, *map(_portable, result.leaves()))


def _read(file: str) -> dict[str, Array]:
    with open(file, "rb") as stream:
        try:
            with np.lib.npyio.NpzFile(stream) as archive:
                return {name: np.asarray(archive[name]) for name in archive.files}
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise xb.Error(f"{file} is not an .npz file of numbers: {error}") from None


def _typed(array: Array, shape: Shape) -> Array:
    dtype = shape.element_type.dtype
    is_raw = array.dtype.kind == "V" and array.itemsize == dtype.itemsize  # How NumPy saves bf16 and the like.
    return array.view(dtype) if is_raw else array


def _portable(array: Array) -> Array:
    """In a type that `np.load` knows, and that holds every value."""
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.float32 if ElementType.of(array.dtype).is_float else np.int8)


def listed(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 12 else [*names[:12], "..."])
