"""Finding instructions, and following one from stage to stage."""

from __future__ import annotations

from collections.abc import Iterator

from xlabench.ir import Instruction, Module
from xlabench.ir.module import fusion_around
from xlabench.ir.provenance import Origin
from xlabench.views.hlo import entry_first


def _instructions(module: Module) -> Iterator[Instruction]:
    return (Instruction(module, body, node) for body in entry_first(module) for node in body.nodes)


def follow(module: Module, selected: str | None) -> Instruction | None:
    """What a name or a path from any stage stands for in this one: itself, or else what was made from it."""
    if not selected:
        return None
    where, _, name = selected.replace("%", "").rpartition("/")
    if (body := module.bodies.get(where)) and name in body.by_name:
        return Instruction(module, body, body[name])

    def is_heir(origin: Origin | None) -> bool:
        paths = origin.originals if origin else ()
        return selected in paths if where else any(path.endswith(f"/{name}") for path in paths)

    heirs = [each for each in _instructions(module) if is_heir(each.node.origin)]
    namesakes = [Instruction(module, body, body[name]) for body in entry_first(module) if name in body.by_name]
    return next(iter([each for each in heirs if each.name == name] + namesakes + heirs[::-1]), None)


def search(module: Module, query: str) -> list[Instruction]:
    """By name first, then by a part of the name, the argument's path, the opcode, the shape, the scope or the line."""
    query, exact, partial = query.strip().replace("%", "").lower(), [], []
    for each in _instructions(module) if query else ():
        words = f"{each.name} {each.argument} {each.opcode} {each.shape} {each.scope} {each.source or ''}"
        if query in (each.name.lower(), each.label.lower(), each.path.lower()):
            exact.append(each)
        elif query in words.lower():
            partial.append(each)
    return exact + partial


def kernel_of(instruction: Instruction | None) -> str | None:
    """The path of the fusion that an instruction is in, or its own."""
    return (fusion_around(instruction) or instruction).path if instruction else None
