"""Watching instructions on any backend that can call Python: each gets a custom call that takes its value."""

from __future__ import annotations

from collections.abc import Callable, Collection

from xlabench.core import Shape, Value
from xlabench.evaluator import Run
from xlabench.ir import Instruction, Module, ModuleEditor, Node
from xlabench.ir.graph import post_order
from xlabench.ops import OPS, Trait

See = Callable[[Instruction, Value, int], object]
"""Takes an instruction, a value that it had and the device's number. It must not change the value."""

TAP = "xlabench_tap"


def runs_instructions(node: Node) -> bool:
    """Whether its computations' instructions have values of their own, as those of a reducer have not."""
    return bool(node.callees) and not node.has(Trait.APPLIES_SCALARS) and node.opcode != "custom-call"


def observable(module: Module) -> list[Instruction]:
    """Every instruction that has values of its own."""

    def callees(name: str) -> list[str]:
        body = module.bodies[name]
        return [each for node in body.nodes if runs_instructions(node) for each in node.callees] if body.callees else []

    names = set(post_order([module.entry_name], callees))
    return [each for each in module.instructions if each.body.name in names]


def _with_taps(
    module: Module, instructions: Collection[Instruction], *, with_device: bool
) -> tuple[Module, list[Instruction]]:
    """A tap takes a value and its device's replica and partition. Its `backend_config` is a place in the list."""
    wanted = {each.path for each in instructions}
    watched = [each for each in observable(module) if each.path in wanted]
    edit, index = ModuleEditor(module, "observe"), Shape.array("u32")
    for number, each in enumerate(watched):
        editor, node = edit.edit(each.body.name), each.node
        operands = [node]
        if with_device:
            operands += [editor.add(name, parents=[node], shape=index) for name in ("replica-id", "partition-id")]
        attrs = {"custom_call_target": TAP, "custom_call_has_side_effect": True, "backend_config": str(number)}
        editor.add("custom-call", operands, attrs, parents=[node], shape=Shape.tuple_of(()), name="tap")
    homes = {each.body.name for each in watched}
    for name in module.reachable:  # No kernel calls Python, so a fusion with a tap in it becomes a call.
        for node in module.bodies[name].nodes if homes.intersection(module.bodies[name].callees) else ():
            homes.add(name)
            if node.opcode == "fusion" and node.callees[0] in homes:
                attrs = OPS["call"].complete({"to_apply": node.callees[0]})
                edit.edit(name).update(node.name, opcode="call", attrs=attrs)
    return edit.finish(), watched


def tapped(run: Run, instructions: Collection[Instruction], see: See) -> Run:
    partitions = run.device_options.partitions
    module, watched = _with_taps(run.module, instructions, with_device=run.device_options.device_count > 1)

    def tap(call: Instruction, value: Value, replica: Value = 0, partition: Value = 0) -> None:
        see(watched[int(call.node.attrs["backend_config"])], value, int(replica) * partitions + int(partition))

    return Run(module, run.arguments, run.options.with_custom_calls({TAP: tap}))
