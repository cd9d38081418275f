"""The devices that XLA compiles for: CPUs, real GPUs, and GPUs that are only described."""

import functools
import importlib.util
import os
from pathlib import Path
from typing import Any

_CUDA_VERSIONS = (13, 12)


def _in_package(name: str, path: str) -> Path | None:
    """A file of a package, without importing it."""
    spec = importlib.util.find_spec(name)
    paths = (Path(folder, path) for folder in (spec.submodule_search_locations or () if spec else ()))
    return next(filter(Path.exists, paths), None)


def _is_whole(version: int) -> bool:
    return importlib.util.find_spec(f"jax_cuda{version}_plugin") is not None


def cuda_compiler() -> tuple[Path, Path | None] | None:
    """XLA's CUDA plugin and the folder with its ptxas and libdevice. The plugin of the user's own JAX comes first."""
    for version in sorted(_CUDA_VERSIONS, key=_is_whole, reverse=True):
        if plugin := _in_package("jax_plugins", f"xla_cuda{version}/xla_cuda_plugin.so"):
            ptxas = _in_package("nvidia", f"{'cuda_nvcc' if version == 12 else 'cu13'}/bin/ptxas")
            return plugin, ptxas.parents[1] if ptxas else None
    return None


def may_have_gpus() -> bool:
    """Whether there is a driver, and all that JAX needs to use it."""
    return any(map(_is_whole, _CUDA_VERSIONS)) and any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))


@functools.cache
def real_gpus() -> list[Any]:
    if not may_have_gpus():
        return []
    import jax

    try:
        return list(jax.devices("cuda"))
    except RuntimeError:
        return []


def real_gpu_names() -> list[str]:
    return [device.device_kind for device in real_gpus()]


@functools.lru_cache(maxsize=4)
def _cpu_client(count: int) -> Any:
    from jaxlib import _jax

    return _jax.get_tfrt_cpu_client(num_devices=count)


def cpus(count: int) -> list[Any]:
    return list(_cpu_client(count).devices())


@functools.lru_cache(maxsize=16)
def described_gpus(target_config: str, count: int) -> list[Any]:
    from jaxlib import _jax

    real_gpus()  # A plugin loads once, so JAX must have its turn first.
    if not _jax.pjrt_plugin_loaded("cuda") and (found := cuda_compiler()):
        _jax.load_pjrt_plugin("cuda", str(found[0]), c_api=None)
    if not _jax.pjrt_plugin_initialized("cuda"):
        _jax.initialize_pjrt_plugin("cuda")
    options = {"target_config": target_config, "topology": f"1x1x{count}"}
    return list(_jax.get_default_c_api_topology("cuda", "described", options)._make_compile_only_devices())


@functools.cache
def load_jax_targets() -> None:
    """JAX registers its custom calls as it starts, and finds LAPACK only as it lowers a factorization."""
    import jax
    from jaxlib.cpu import _lapack

    jax.devices("cpu")
    _lapack.initialize()
