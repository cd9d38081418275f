"""Small programs written on one line, and a form in which to compare them."""

import re

import xlabench as xb

REDUCERS = {
    "sum": "a = f32[] parameter(0); b = f32[] parameter(1); r = add(a, b)",
    "int_sum": "a = s32[] parameter(0); b = s32[] parameter(1); r = add(a, b)",
    "bf16_sum": "a = bf16[] parameter(0); b = bf16[] parameter(1); r = add(a, b)",
    "overwrite": "a = f32[] parameter(0); b = f32[] parameter(1)",
    "sum_of_squares": "a = f32[] parameter(0); b = f32[] parameter(1); s = multiply(b, b); r = add(a, s)",
}


def program(entry, **computations):
    """A module from instructions between semicolons. The last is the root, and `x: f32[2]` is the next parameter."""
    wanted = {name: text for name, text in REDUCERS.items() if re.search(rf"={name}\b", entry)}
    parts = [_computation(name, text) for name, text in (wanted | computations).items()]
    return xb.parse("\n".join(["HloModule test", *parts, "ENTRY " + _computation("main", entry)]))


def _computation(name, text):
    lines, count = [line.strip() for line in text.split(";")], 0
    for i, line in enumerate(lines):
        if match := re.fullmatch(r"(\w+): (.*)", line):
            lines[i], count = f"{match[1]} = {match[2]} parameter({count})", count + 1
    return "\n".join([name + " {", *lines[:-1], "ROOT " + lines[-1], "}"])


def formula(instruction):
    """An instruction as nested calls, with its type, dimensions and attributes but no names or layouts."""
    instruction = instruction.entry.root if isinstance(instruction, xb.Module) else instruction
    node = instruction.node
    if node.opcode == "constant":
        return f"{node.shape.text(layout=False)} {node.attrs['value'].value.tolist()}"
    parts = [formula(operand) for operand in instruction.operands]
    parts += [f"{key}={value}" for key, value in node.attrs.items() if value and key not in node.op.callee_attributes]
    parts += [f"{{{formula(callee.root)}}}" for callee in instruction.called_computations]
    return f"{node.shape.text(layout=False)} {node.opcode}({', '.join(parts)})"


def opcodes(computation):
    computation = computation.entry if isinstance(computation, xb.Module) else computation
    return [instruction.opcode for instruction in computation.instructions]


def find(module, opcode):
    return [i for computation in module.computations for i in computation.instructions if i.opcode == opcode]
