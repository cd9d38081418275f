"""Compiling HLO text. jaxlib takes it only as StableHLO, so what that drops is stated again."""

import functools
from typing import Any

import numpy as np
from jaxlib import _jax, _xla
from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _jax_mlir_ext
from jaxlib.mlir.dialects import chlo, mhlo, sdy, stablehlo

from . import devices
from .channel import ask_parent
from .messages import Compiled, CompileRequest, Port
from .text import to_stablehlo, with_shardings

_EXECUTABLES_KEPT = 8
_AFTER_SCHEDULING = 1
_BUILD_OPTIONS = ("optimization_level", "memory_fitting_level")


executables: dict[str, tuple[Any, list[Any]]] = {}
"""The latest that can run, each with its devices."""


def compile(program: CompileRequest, key: str | None) -> Compiled:
    """With a key, the executable is kept for `runtime`."""
    chosen = _devices(program)
    client, options = chosen[0].client, _options(program, chosen)
    with _context():
        arguments = _stablehlo(program), _jax.DeviceList(tuple(chosen)), options
        if program["target_config"]:
            executable = client.compile(*arguments)
        else:
            executable = client.compile_and_load(*arguments, _host_callbacks(program["callbacks"]))
    if key:
        executables[key] = executable, chosen
        if len(executables) > _EXECUTABLES_KEPT:
            del executables[next(iter(executables))]
    shardings = executable.get_parameter_shardings(), executable.get_output_shardings()
    temp_bytes = executable.get_compiled_memory_stats().temp_size_in_bytes
    return {**with_shardings(executable.hlo_modules()[0], *shardings), "temp_bytes": temp_bytes}


def run_passes(program: CompileRequest) -> None:
    """For what they dump. It ends by raising, before any code is generated."""

    def stop(*module: object) -> None:
        raise StopIteration

    _xla.register_xla_transform("stop", _AFTER_SCHEDULING, stop)
    try:
        compile(program, None)
    finally:
        _xla.clear_xla_transform("stop", _AFTER_SCHEDULING)


def _devices(program: CompileRequest) -> list[Any]:
    count = program["replicas"] * program["partitions"]
    if program["platform"] == "cpu":
        if '_ffi"' in program["text"]:
            devices.load_jax_targets()
        return devices.cpus(count)
    if program["target_config"]:
        return devices.described_gpus(program["target_config"], count)
    return devices.real_gpus()[:count]


def _host_callbacks(count: int) -> list[Any]:

    def call(index: int, *operands: Any) -> Any:
        return ask_parent(index, *[None if each is None else each.copy() for each in operands])

    return [functools.partial(call, index) for index in range(count)]


def _options(program: CompileRequest, chosen: list[Any]) -> Any:

    options, flags = _jax.CompileOptions(), dict(program["flags"])
    options.num_replicas, options.num_partitions = program["replicas"], program["partitions"]
    ids = np.reshape([device.id for device in chosen], (program["replicas"], program["partitions"]))
    options.device_assignment = _jax.DeviceAssignment.create(ids)
    build = options.executable_build_options
    build.use_spmd_partitioning = True
    build.use_shardy_partitioner = "xla.sdy" in program["text"]
    if program["partitions"] > 1:
        build.allow_spmd_sharding_propagation_to_parameters = _are_open(program["parameters"])
        build.allow_spmd_sharding_propagation_to_output = _are_open(program["results"])
    for name in flags.keys() & _BUILD_OPTIONS:
        setattr(build, name, flags.pop(name))
    if program["platform"] == "cuda" and (found := devices.cuda_compiler()) and found[1]:
        flags.setdefault("xla_gpu_cuda_data_dir", str(found[1]))
    options.env_option_overrides = list(flags.items())
    return options


def _are_open(ports: list[Port]) -> list[bool]:
    return [not port.get("is_sharded") for port in ports] or [False]


def _context() -> Any:

    registry, context = ir.DialectRegistry(), ir.Context()
    _jax_mlir_ext.register_dialects(registry)
    context.append_dialect_registry(registry)
    context.enable_multithreading(False)
    context.load_all_available_dialects()
    for register in (chlo.register_dialect, mhlo.register_mhlo_dialect, sdy.register_dialect):
        register(context)
    stablehlo.register_dialect(context)
    return context


def _stablehlo(program: CompileRequest) -> Any:

    module = ir.Module.parse(to_stablehlo(program["text"]))
    for name in [each for each in module.operation.attributes if "xla_entry_computation" in each]:
        del module.operation.attributes[name]
    main = ir.SymbolTable(module.operation)["main"].attributes
    for key, ports in ("arg_attrs", program["parameters"]), ("res_attrs", program["results"]):
        stated = [{each.name: each.attr for each in port} for port in main[key]] if key in main else [{}] * len(ports)
        main[key] = ir.ArrayAttr.get([ir.DictAttr.get(old | _attributes(port)) for old, port in zip(stated, ports)])
    return module


def _attributes(port: Port) -> dict[str, Any]:
    """As JAX states them."""
    attributes = {}
    if "layout" in port:
        attributes["mhlo.layout_mode"] = ir.StringAttr.get("{" + ",".join(map(str, port["layout"])) + "}")
    if "memory_kind" in port:
        attributes["mhlo.memory_kind"] = ir.StringAttr.get(port["memory_kind"])
    if "aliases" in port:
        attributes["tf.aliasing_output"] = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), port["aliases"])
    elif port.get("is_donor"):
        attributes["jax.buffer_donor"] = ir.BoolAttr.get(True)
    return attributes
