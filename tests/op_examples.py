"""The op records' examples as modules with arguments, for the evaluator's tests and each backend's."""

import itertools
import re
from typing import NamedTuple

import numpy as np

import xlabench as xb
from xlabench.core.literal_text import parse_literal
from xlabench.evaluator.inputs import random_arguments
from xlabench.ops import OPS

# A callee's name is one of these, then the element type that stands for T.
CALLEES = {
    "add": "a = T[] parameter(0); b = T[] parameter(1); r = T[] add(a, b)",
    "maximum": "a = T[] parameter(0); b = T[] parameter(1); r = T[] maximum(a, b)",
    "minimum": "a = T[] parameter(0); b = T[] parameter(1); r = T[] minimum(a, b)",
    "ge": "a = T[] parameter(0); b = T[] parameter(1); r = pred[] compare(a, b), direction=GE",
    "lt": "a = T[] parameter(0); b = T[] parameter(1); r = pred[] compare(a, b), direction=LT",
    "key_gt": "a = T[] parameter(0); b = T[] parameter(1); c = f32[] parameter(2); d = f32[] parameter(3); "
    "r = pred[] compare(a, b), direction=GT",
    "negate": "a = T[] parameter(0); r = T[] negate(a)",
    "increment": "a = T[] parameter(0); b = T[] constant(1); r = T[] add(a, b)",
    "below_ten": "a = T[] parameter(0); b = T[] constant(10); r = pred[] compare(a, b), direction=LT",
    "running_sum": "a = T[] parameter(0); b = T[] parameter(1); s = T[] add(a, b); r = (T[], T[]) tuple(s, s)",
    "argmax": "a = T[] parameter(0); i = s32[] parameter(1); b = T[] parameter(2); j = s32[] parameter(3); "
    "p = pred[] compare(a, b), direction=GE; v = T[] select(p, a, b); k = s32[] select(p, i, j); "
    "r = (T[], s32[]) tuple(v, k)",
}


class Example(NamedTuple):
    opcode: str
    text: str

    def __str__(self):
        return self.text[:70]

    @property
    def hlo(self):
        head, operands, tail = self._parts()
        lines = [f"p{i} = {operand.partition('=')[0]} parameter({i})" for i, operand in enumerate(operands)]
        root = f"{head}({', '.join(f'p{i}' for i in range(len(operands)))}){tail}" if operands else self.text
        return callee_text(tail) + "ENTRY main {\n  " + "\n  ".join([*lines, f"ROOT result = {root}"]) + "\n}\n"

    def module(self):
        return xb.parse(self.hlo)

    def arguments(self, seed=0):
        values = random_arguments(self.module(), seed)
        for number, operand in enumerate(self._parts()[1]):
            shape, _, fixed = operand.partition("=")
            if fixed:
                values[number] = parse_literal(fixed, xb.Shape.parse(shape)).value
        return values

    def options(self):
        """Keywords for one run. Its queues are used up, so ask again for the next."""
        return {"infeed": [np.float32([1, 2])], "outfeed": []} if self.opcode.startswith(HOST_OPS) else {}

    def _parts(self):
        start = self.text.index(f" {self.opcode}(") + len(self.opcode) + 1
        depth, cuts = 0, [start]
        for position, character in enumerate(self.text[start:], start):
            depth += (character in "([{") - (character in ")]}")
            if depth == 0 or (depth == 1 and character == ","):
                cuts.append(position)
            if depth == 0:
                break
        operands = [self.text[a + 1 : b].strip() for a, b in itertools.pairwise(cuts) if b > a + 1]
        inline = self.opcode in ("constant", "parameter")
        return self.text[:start], [] if inline else operands, self.text[cuts[-1] + 1 :]


def callee_text(text):
    """The computations, named like `add_f32`, that some HLO text mentions."""
    found = dict.fromkeys(re.findall(rf"\b({'|'.join(CALLEES)})_([a-z]+\d+\w*|pred)\b", text))
    bodies = [(f"{kind}_{t}", CALLEES[kind].replace("T[", f"{t}[").replace("; ", "\n  ")) for kind, t in found]
    return "".join(f"{name} {{\n  {body}\n}}\n" for name, body in bodies)


def run_op(text, *arguments, **options):
    """The leaves of one instruction, written as an example is, on these arguments."""
    opcode = re.search(r"[\])}] ([a-z][a-z0-9-]*)\(", text)[1]
    leaves = xb.evaluate(Example(opcode, text).module(), *arguments, **options).leaves()
    return leaves[0] if len(leaves) == 1 else leaves


HOST_OPS = ("infeed", "outfeed", "send", "recv")
EXAMPLES = [Example(op.opcode, text) for op in OPS.values() for text in op.examples]
