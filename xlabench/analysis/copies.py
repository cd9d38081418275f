"""Why a compiler's copy is there, read from the instructions around it."""

import functools
from collections.abc import Iterator

from xlabench.analysis.aliasing import update_count
from xlabench.analysis.walks import reached
from xlabench.ir import Instruction
from xlabench.ir.module import fusion_around
from xlabench.ops import Trait

nearest = functools.partial(reached, limit=2000)
"""A search for an explanation, which need not go far."""

Chains = tuple[tuple[str, ...], tuple[str, ...]]


def layout_chains(copy: Instruction) -> Chains | None:
    """For a copy that changes a layout, who wanted the one that it gets, and who the one that it gives."""
    source = copy.operands[0]
    if not copy.shape.is_array or source.shape.minor_to_major == copy.shape.minor_to_major:
        return None
    has, needs = source.shape.layout, copy.shape.layout
    maker = next((each for each in nearest([source], _sources) if not _sources(each)), source)
    taker = next((each for each in nearest(_users(copy), _onward) if not _onward(each)), None)
    if maker.opcode == "parameter":
        caller = "the caller" if maker.is_argument else f"%{maker.body.name}'s caller"
        given = f"{caller} passes {maker.label} as {has}"
    else:
        given = f"{named(maker)} gives {has}{_why_that_layout(maker)}"
    if taker is None or (taker.opcode == "tuple" and taker == taker.computation.root):
        whose = "the module" if (taker or copy).body.name == copy.module.entry_name else f"%{(taker or copy).body.name}"
        wanted = f"{whose}'s result must be {needs}"
    else:
        wanted = f"{named(taker)} takes {needs}{_why_that_layout(taker)}"
    return (given,) if maker == source else (given, f"%{source.name} has it too"), (wanted,)


def _why_that_layout(instruction: Instruction) -> str:
    if instruction.opcode in ("transpose", "reshape", "bitcast"):
        return ", in which it moves no data"
    if instruction.opcode in ("custom-call", "fusion") or instruction.node.has(Trait.CONTRACTION):
        return ", which its kernel requires"
    return ", which keeps each device's part in one piece" if instruction.node.has(Trait.COLLECTIVE) else ""


def _follows_layout(instruction: Instruction) -> bool:
    return instruction.node.has(Trait.ELEMENTWISE | Trait.KEEPS_DIMENSIONS | Trait.PASSES_THROUGH)


def _sources(instruction: Instruction) -> list[Instruction]:
    """The operands whose layout it merely takes over. A broadcast wants none."""
    if (fusion := fusion_around(instruction)) and (passed := _passed(fusion, instruction)):
        return passed
    if instruction.opcode == "get-tuple-element":
        whole = instruction.operands[0]
        return [whole.operands[instruction.node.attrs["index"]] if whole.opcode == "tuple" else whole]
    layout = instruction.shape.layout
    operands = instruction.operands if _follows_layout(instruction) else ()
    return [each for each in operands if each.shape.layout == layout and not each.node.has(Trait.GENERATED)]


def _passed(call: Instruction, inside: Instruction) -> list[Instruction]:
    """The operand of a call that an instruction of its callee stands for, if that is a parameter."""
    return [call.operands[inside.node.attrs["number"]]] if inside.opcode == "parameter" else []


def _onward(instruction: Instruction) -> list[Instruction]:
    return _users(instruction) if _follows_layout(instruction) else []


def _users(instruction: Instruction) -> list[Instruction]:
    """Through the walls of fusions."""
    if instruction == instruction.computation.root and (fusion := fusion_around(instruction)):
        instruction = fusion
    return [inner for user in instruction.users for inner in _readers_in(user, instruction)]


def _readers_in(user: Instruction, operand: Instruction) -> list[Instruction]:
    if user.opcode != "fusion":
        return [user]
    parameters = zip(user.called_computations[0].parameters, user.operands)
    inside = [parameter for parameter, each in parameters if each == operand]
    views = nearest(inside, lambda each: [user for user in each.users if user.opcode == "bitcast"])
    return [reader for each in views for reader in each.users if reader not in views] or [user]


def named(instruction: Instruction) -> str:
    kind = instruction.node.attrs.get("custom_call_target") or instruction.opcode
    return f"the {kind} %{instruction.name}" + (f" at {instruction.source}" if instruction.source else "")


def why_not_in_place(copy: Instruction) -> str | None:
    """For a copy that keeps its layout, what forbids using its operand's own buffer."""
    sources = list(copy.operands)
    if copy == copy.computation.root and (fusion := fusion_around(copy)):
        copy, sources = fusion, _passed(fusion, sources[0])
    if not (earlier := nearest(sources, lambda each: _same_array(each)[:1])):
        return None
    later = nearest([copy], lambda each: [user for user in each.users if each in _same_array(user)])
    chain = {*earlier, *later}
    updates = [each for each in (*later[1:], *earlier) if _updated(each)]
    for update in updates:
        if reader := _late_reader(update, chain):
            return f"{named(_inner(update))} writes in place, but {named(reader)} still reads the old value"
    origin = earlier[-1]
    written = f"{named(_inner(updates[0]))} writes in place" if updates else "the result needs a buffer of its own"
    if origin.opcode == "constant":
        return f"{written}, and %{origin.name} is a constant"
    if origin.is_argument:
        if origin.node.attrs["number"] not in origin.module.donated:
            return f"{written}, and the argument {origin.label} is not donated"
        return f"the argument {origin.label} is donated, and is still needed when the result is written over it"
    for holder in (user for each in (*later, *earlier) for user in each.users if user.opcode == "tuple"):
        if sum(each in chain for each in holder.operands) > 1:
            return f"%{origin.name} stands twice in %{holder.name}, and each place needs a buffer of its own"
    return _loop_state(copy, chain)


def _loop_state(copy: Instruction, chain: set[Instruction]) -> str | None:
    """A loop keeps each part of its state in one buffer, from which the old value is read and the new one written."""
    root = copy.computation.root
    if not any(caller.opcode == "while" for caller in copy.module.callers[copy.body.name]) or root.opcode != "tuple":
        return None
    for part in (user for each in copy.computation.parameters for user in each.users):
        index = part.node.attrs.get("index")
        if index is not None and (part in chain or root.operands[index] in chain):
            new = nearest([root.operands[index]], lambda each: each.operands if _is_copy(each) else ())[-1]
            olds = set(nearest([part], lambda each: filter(_is_copy, each.users)))
            reader = next((inner for inner in _readers(olds, {*olds, new}) if inner.opcode != "tuple"), None)
            old = f"{named(reader)} still reads the old one" if reader else "the old one is still needed"
            return f"%{new.name} is the loop's next value for element {index} of its state, while {old}"
    return None


def _is_copy(instruction: Instruction) -> bool:
    return _inner(instruction).opcode == "copy"


def _inner(instruction: Instruction) -> Instruction:
    """What a fusion or a call ends in."""
    while instruction.node.has(Trait.CALLS):
        instruction = instruction.called_computations[0].root.through("bitcast", "get-tuple-element", "tuple")
    return instruction


def _updated(instruction: Instruction) -> list[Instruction]:
    """The operands that it overwrites."""
    inner = _inner(instruction)
    if inner.opcode == "while":
        return list(instruction.operands)
    targets = list(inner.operands[: update_count(inner.node)])
    if inner == instruction:
        return targets
    return [operand for each in targets for operand in _passed(instruction, each.through("bitcast"))]


def _same_array(instruction: Instruction) -> list[Instruction]:
    """The operands of which it is a copy, a view or an update."""
    is_loop_input = instruction.opcode == "tuple" and any(_inner(user).opcode == "while" for user in instruction.users)
    if is_loop_input or instruction.opcode == "bitcast" or (_is_copy(instruction) and len(instruction.operands) == 1):
        return list(instruction.operands)
    return _updated(instruction)


def _late_reader(update: Instruction, chain: set[Instruction]) -> Instruction | None:
    """One that reads what an update overwrites, and is not known to be done by then."""
    olds = set(nearest([update], lambda each: [x for x in _same_array(each) if x in chain])[1:])
    olds |= set(nearest(olds, lambda each: filter(_is_copy, each.users)))
    done = set(nearest([update], lambda each: each.operands))
    return next(_readers(olds, chain | olds | done), None)


def _readers(values: set[Instruction], skipped: set[Instruction]) -> Iterator[Instruction]:
    """For each user of some values, the instruction inside it that reads."""
    for value in sorted(values, key=lambda each: each.name):
        yield from (_readers_in(user, value)[0] for user in value.users if user not in skipped)
