"""Seeded fusions that no pass would make, on arrays of one size, so that any output could take any input's memory.

All values are whole numbers that f32 holds exactly, so the order of a sum does not matter.
"""

import random

import numpy as np

import xlabench as xb

_CALLEES = """
sum { a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b) }
most { a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] maximum(a, b) }
less { a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = pred[] compare(a, b), direction=LT }"""
_LARGEST_ARGUMENT, _LARGEST_OPERAND = 3, 200


def fusion_program(seed, side, only=None):
    """A module that is one fusion, and its arguments. `only` lists the constructs to use."""
    writer = _Writer(random.Random(seed), side)
    heads = list(writer.lines)
    for _ in range(writer.random.randint(1, 5)):
        getattr(writer, writer.random.choice(only or _CONSTRUCTS))()
    results = [writer.values[-1], *writer.random.choices(writer.values, k=writer.random.choice([0, 0, 1, 2]))]
    shape = writer.shapes[results[0]]
    if len(results) > 1:
        shape = f"({', '.join(writer.shapes[name] for name in results)})"
        writer.add(shape, f"tuple({', '.join(results)})")
    root = f"ROOT f = {shape} fusion(a, b, c), kind=kLoop, calls=fused"
    text = "\n".join([_CALLEES, "fused {", *writer.lines, "}", "ENTRY main {", *heads, root, "}"])
    arguments = np.random.default_rng(seed).integers(-_LARGEST_ARGUMENT, _LARGEST_ARGUMENT + 1, (3, side, side))
    return xb.parse(text), list(arguments.astype(np.float32))


_CONSTRUCTS = ["elementwise"] * 4 + ["rows", "dot"] * 3 + ["move", "shift", "window", "update", "index", "sort", "blur"]


class _Writer:
    def __init__(self, generator, side):
        self.random, self.side, self.values = generator, side, list("abc")
        self.shapes = {name: self.square() for name in self.values}
        self.bounds = dict.fromkeys(self.values, _LARGEST_ARGUMENT)
        self.lines = [f"{name} = {self.shapes[name]} parameter({n})" for n, name in enumerate(self.values)]

    def square(self):
        return f"f32[{self.side},{self.side}]" + "{0,1}" * (self.random.random() < 0.08)

    def add(self, shape, text):
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {shape} {text}")
        self.shapes[name] = shape
        return name

    def give(self, text, bound):
        self.values.append(self.add(self.square(), text))
        self.bounds[self.values[-1]] = bound

    def scalar(self, value, type_="f32"):
        return self.add(f"{type_}[]", f"constant({value})")

    def pick(self):
        name = self.random.choice(self.values + self.values[-1:] * 3)
        if self.bounds[name] <= _LARGEST_OPERAND:
            return name
        self.give(f"remainder({name}, {self.add(self.square(), f'broadcast({self.scalar(7)}), dimensions={{}}')})", 7)
        return self.values[-1]

    def elementwise(self):
        a, b = self.pick(), self.pick()
        self.give(f"{self.random.choice(['add', 'subtract', 'maximum'])}({a}, {b})", self.bounds[a] + self.bounds[b])

    def rows(self):
        a, b, axis = self.pick(), self.pick(), self.random.choice([0, 1, 1, None])
        shape, reduced = ("f32[]", "0,1") if axis is None else (f"f32[{self.side}]", axis)
        reducer = "most" if axis is None else self.random.choice(["sum", "most"])
        totals = self.add(shape, f"reduce({a}, {self.scalar(0)}), dimensions={{{reduced}}}, to_apply={reducer}")
        kept = "" if axis is None else axis if self.random.random() < 0.15 else 1 - axis
        spread = self.add(self.square(), f"broadcast({totals}), dimensions={{{kept}}}")
        self.give(f"subtract({b}, {spread})", self.bounds[a] * self.side + self.bounds[b])

    def dot(self):
        a, b = (self.random.choice(["a", "b", "b", self.pick()]) for _ in range(2))
        left, right = self.random.choices([0, 1], k=2)
        text = f"dot({a}, {b}), lhs_contracting_dims={{{left}}}, rhs_contracting_dims={{{right}}}"
        self.give(text, self.bounds[a] * self.bounds[b] * self.side)

    def move(self):
        a = self.pick()
        texts = [f"transpose({a}), dimensions={{1,0}}", f"reverse({a}), dimensions={{1}}", f"copy({a})"]
        self.give(self.random.choice([*texts, f"bitcast({a})"]), self.bounds[a])

    def shift(self):
        a = self.pick()
        padding = "x".join(f"{n}_{-n}" for n in self.random.choices([-1, 0, 1], k=2))
        self.give(f"pad({a}, {self.scalar(1)}), padding={padding}", self.bounds[a])

    def window(self):
        a, n = self.pick(), self.side
        window = self.random.choice(["size=3x3 pad=1_1x1_1", f"size=1x{n} pad=0_0x{n - 1}_0"])
        self.give(f"reduce-window({a}, {self.scalar(0)}), window={{{window}}}, to_apply=sum", self.bounds[a] * (n + 9))

    def update(self):
        a, b, rows = self.pick(), self.pick(), self.random.choice([1, self.side // 2 + 1, self.side])
        start = self.scalar(self.random.choice([-(2**31), 0, 1, 2**31 - 1]), "s32")
        part = f"f32[{rows},{self.side}]"
        old = self.add(part, f"dynamic-slice({b}, {start}, {start}), dynamic_slice_sizes={{{rows},{self.side}}}")
        new = self.add(part, f"negate({old})")
        self.give(f"dynamic-update-slice({a}, {new}, {start}, {start})", self.bounds[a] + self.bounds[b])

    def index(self):
        a, b, n = self.pick(), self.pick(), self.side
        column = self.add(f"f32[{n},1]", f"slice({self.pick()}), slice={{[0:{n}], [0:1]}}")
        at = self.add(f"s32[{n},1]", f"convert({column})")
        gather = f"gather({a}, {at}), offset_dims={{1}}, collapsed_slice_dims={{0}}, start_index_map={{0}}"
        scatter = f"scatter({a}, {at}, {b}), update_window_dims={{1}}, inserted_window_dims={{0}}, to_apply=sum"
        texts = [f"{gather}, slice_sizes={{1,{n}}}", f"{scatter}, scatter_dims_to_operand_dims={{0}}"]
        self.give(f"{self.random.choice(texts)}, index_vector_dim=1", self.bounds[a] + n * self.bounds[b])

    def sort(self):
        a = self.pick()
        self.give(f"sort({a}), dimensions={{{self.random.randrange(2)}}}, to_apply=less", self.bounds[a])

    def blur(self):
        a, b = self.pick(), self.random.choice("abc")
        self.give(f"convolution({a}, {b}), dim_labels=bf_io->bf", self.bounds[a] * self.bounds[b] * self.side)
