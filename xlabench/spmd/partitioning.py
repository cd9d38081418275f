"""From a module of whole arrays to what each device runs. The partitioner is XLA's."""

import weakref
from collections.abc import Sequence
from dataclasses import replace

from xlabench.interop.compilation import PARTITIONER, PROPAGATORS, module_after, program_of
from xlabench.interop.conversion import require_jax, why_no_jax
from xlabench.interop.server.messages import Partitioned
from xlabench.ir import Body, Module, Node, Sharding
from xlabench.ir.mesh import Mesh
from xlabench.spmd.stating import check_shardings, inline_meshes, with_shardings
from xlabench.text.parser import Parser

_MANUAL_TARGETS = ("xla.sdy.GlobalToLocalShape", "SPMDFullToShardShape")
_partitioned: weakref.WeakKeyDictionary[Module, Module] = weakref.WeakKeyDictionary()
_propagated: weakref.WeakKeyDictionary[Module, Module] = weakref.WeakKeyDictionary()


def partition_count(module: Module) -> int:
    """Its header's, or else that of its meshes and shardings, since JAX prints none before compiling."""
    if module.header.partitions > 1 or module.header.is_scheduled or "_spmd" in module.entry_name:
        return module.header.partitions
    shardings = (leaf for each in module.entry.parameters if each.sharding for leaf in each.sharding.leaves)
    counts = [mesh.size for mesh in (*module.meshes.values(), *inline_meshes(module))]
    return max(counts + [each.devices.size for each in shardings if each.devices is not None], default=1)


def partition(module: Module) -> Module:
    """What each device runs, with the shardings of its parameters and its root. Any other module comes back as it is.

    Without jax, a module that has no manual region stays whole, and gives the same values on one device.
    """
    if module.is_partitioned:
        return module
    count = partition_count(module)
    is_manual = (count > 1 or bool(module.meshes)) and has_manual_region(module)
    if not is_manual and (count == 1 or why_no_jax()):
        return module
    if module not in _partitioned:
        # On one device, there are only Shardy's annotations to remove.
        stated, passes = ready_for_xla(module), (PARTITIONER,) if count > 1 else PROPAGATORS
        _partitioned[module] = read_result(_after(stated, passes), stated, count)
    return _partitioned[module]


def propagated(module: Module) -> Module:
    """The module of whole arrays, with the sharding that XLA chooses for each instruction. Any other, as it is."""
    if module.is_partitioned or partition_count(module) == 1 or why_no_jax():
        return module
    if module not in _propagated:
        stated = ready_for_xla(module)
        _propagated[module] = as_part_of(stated, _parsed(_after(stated, PROPAGATORS), module))
    return _propagated[module]


def _after(module: Module, passes: Sequence[str]) -> Partitioned:
    require_jax(f"partitioning {module.name}")
    program = program_of(module, replicas=module.header.replicas, partitions=partition_count(module))
    return module_after(program, *passes)


def _parsed(result: Partitioned, original: Module) -> Module:
    return Parser(result["text"], f"<{original.name} from XLA>", check=False).module()


def ready_for_xla(module: Module) -> Module:
    """With its shardings checked, and stated as Shardy reads them if they name axes."""
    if module.is_partitioned:
        return module
    if not module.meshes and inline_meshes(module):
        module = with_shardings(module)
    check_shardings(module, partition_count(module))
    return module


def as_part_of(original: Module, form: Module) -> Module:
    """A form that XLA gave a module, with that module's function and mesh."""
    extras = dict(form.extras)
    if original.meshes and not form.meshes and partition_count(original) > 1:
        extras["frontend_attributes"] = f"{{{Mesh.declaration(original.meshes)}}}"
    form = replace(form, function=original.function, extras=tuple(extras.items()))
    return _without_made_up_values(form) if any(node.is_elided for node in original.nodes) else form


def _without_made_up_values(module: Module) -> Module:
    """XLA fills a `constant({...})` with numbers of its own, and may have folded them into any float or array."""

    def blank(node: Node) -> Node:
        is_doubtful = node.opcode == "constant" and (node.shape.size > 1 or not node.shape.element_type.is_integer)
        return node._replace(attrs={"value": None}) if is_doubtful else node

    return module.with_bodies({name: replace(b, nodes=tuple(map(blank, b.nodes))) for name, b in module.bodies.items()})


def has_manual_region(module: Module) -> bool:
    return any(node.attrs.get("custom_call_target") in _MANUAL_TARGETS for node in module.nodes)


def read_result(result: Partitioned, original: Module, partitions: int) -> Module:
    """What XLA made of a module, with what the way there and back has lost: its function, mesh and shardings."""
    module = _parsed(result, original)
    entry, extras = module.entry_body, dict(module.extras)
    if partitions > 1:
        stated = _entry_shardings(entry, result, original)
        nodes = tuple(node._replace(sharding=stated.get(node.name, node.sharding)) for node in entry.nodes)
        entry = replace(entry, name=entry.name if "_spmd" in entry.name else f"{entry.name}_spmd", nodes=nodes)
        extras["num_partitions"] = str(partitions)
    if original.header.replicas > 1:
        extras["replica_count"] = str(original.header.replicas)
    bodies = {name: body for name, body in module.bodies.items() if name != module.entry_name} | {entry.name: entry}
    return as_part_of(original, replace(module, bodies=bodies, entry_name=entry.name, extras=tuple(extras.items())))


def _entry_shardings(entry: Body, result: Partitioned, original: Module) -> dict[str, Sharding | None]:
    names = [*(node.name for node in entry.parameters), entry.root]
    if original.is_partitioned:
        source = original.entry_body
        return dict(zip(names, (node.sharding for node in (*source.parameters, source[source.root]))))
    stated: dict[str, Sharding | None] = dict(zip(names[:-1], map(Sharding, result["parameter_shardings"])))
    leaves = [leaf for text in result["result_shardings"] or ["{replicated}"] for leaf in Sharding(text).leaves]
    return stated | {entry.root: Sharding.tuple_of(leaves) if entry[entry.root].shape.is_tuple else leaves[0]}
