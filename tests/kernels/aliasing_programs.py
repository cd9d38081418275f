"""Seeded programs whose arrays all have one size, so that any value could be given any other's memory by mistake."""

import itertools
import random

import numpy as np

import xlabench as xb


def aliasing_program(seed, side=12):
    """A module of nested loops, branches and calls that shuffle, keep and update their state, and its arguments."""
    writer = _Writer(random.Random(seed), side)
    count = writer.random.randint(1, 3)
    lines = [f"p{n} = {writer.shape()} parameter({n})" for n in range(count)]
    scope = _Scope(writer, lines, [f"p{n}" for n in range(count)], depth=0)
    scope.grow(8)
    results = scope.some(writer.random.randint(1, 4))
    lines.append(f"ROOT result = {writer.tuple_shape(len(results))} tuple({', '.join(results)})")
    text = "\n".join([*writer.computations, "ENTRY main {", *lines, "}"])
    generator = np.random.default_rng(seed)
    return xb.parse(text), [generator.integers(-99, 99, (side, side), np.int32) for _ in range(count)]


class _Writer:
    def __init__(self, generator, side):
        self.random, self.side, self.computations, self._numbers = generator, side, [], itertools.count()

    def name(self, stem):
        return f"{stem}.{next(self._numbers)}"

    def shape(self):
        return f"s32[{self.side},{self.side}]" + "{0,1}" * (self.random.random() < 0.06)

    def tuple_shape(self, count):
        return "(" + ", ".join(self.shape() for _ in range(count)) + ")"

    def computation(self, stem, lines):
        name = self.name(stem)
        self.computations += [name + " {", *lines, "}"]
        return name


class _Scope:
    def __init__(self, writer, lines, values, depth):
        self.writer, self.random, self.lines, self.values, self.depth = writer, writer.random, lines, values, depth

    def add(self, text):
        name = self.writer.name("v")
        self.lines.append(f"{name} = {text}")
        return name

    def some(self, count):
        return self.random.choices(self.values + self.values[-3:] * 3, k=count)

    def grow(self, most):
        choices = [self.array_op] * 4 + [self.update] * 2 + [self.loop, self.branch, self.call] * (self.depth < 3)
        for _ in range(self.random.randint(0, most)):
            self.random.choice(choices)()

    def array_op(self):
        a, b = self.some(2)
        texts = [f"add({a}, {b})", f"subtract({a}, {b})", f"negate({a})", f"copy({a})", f"bitcast({a})"]
        texts += [f"reverse({a}), dimensions={{0}}", f"transpose({a}), dimensions={{1,0}}", f"opt-barrier({a})"]
        self.values.append(self.add(f"{self.writer.shape()} {self.random.choice(texts)}"))

    def update(self):
        (a, b), side = self.some(2), self.writer.side
        row = self.add(f"s32[2,{side}] slice({b}), slice={{[1:3], [0:{side}]}}")
        start = self.add(f"s32[] constant({self.random.randrange(side)})")
        self.values.append(self.add(f"{self.writer.shape()} dynamic-update-slice({a}, {row}, {start}, {start})"))

    def inner(self, count, result_count, counted=False):
        """The lines of a computation from one tuple to another, which often keeps an element in its place."""
        shape = self.writer.tuple_shape
        wrap = (lambda text: f"(s32[], {text})") if counted else str
        scope = _Scope(self.writer, [f"state = {wrap(shape(count))} parameter(0)"], [], self.depth + 1)
        scope.unpack(scope.add(f"{shape(count)} get-tuple-element(state), index=1") if counted else "state", count)
        given = list(scope.values)
        scope.grow(4)
        picks = scope.some(result_count)
        results = [given[n] if n < count and self.random.random() < 0.3 else pick for n, pick in enumerate(picks)]
        result = scope.add(f"{shape(result_count)} tuple({', '.join(results)})")
        if counted:
            step = f"add({scope.add('s32[] get-tuple-element(state), index=0')}, {scope.add('s32[] constant(1)')})"
            scope.add(f"{wrap(shape(result_count))} tuple({scope.add('s32[] ' + step)}, {result})")
        return self.writer.computation("inner", scope.lines)

    def pack(self, count):
        return self.add(f"{self.writer.tuple_shape(count)} tuple({', '.join(self.some(count))})")

    def unpack(self, name, count):
        self.values += [self.add(f"{self.writer.shape()} get-tuple-element({name}), index={n}") for n in range(count)]

    def loop(self):
        count = self.random.randint(1, 4)
        shape = f"(s32[], {self.writer.tuple_shape(count)})"
        lines = [f"state = {shape} parameter(0)", "i = s32[] get-tuple-element(state), index=0"]
        lines += [f"n = s32[] constant({self.random.randint(0, 3)})"]
        lines += [f"go = pred[] compare(i, n), direction={self.random.choice(['LT', 'NE'])}"]
        condition, body = self.writer.computation("condition", lines), self.inner(count, count, counted=True)
        state = self.add(f"{shape} tuple({self.add('s32[] constant(0)')}, {self.pack(count)})")
        loop = self.add(f"{shape} while({state}), condition={condition}, body={body}")
        self.unpack(self.add(f"{self.writer.tuple_shape(count)} get-tuple-element({loop}), index=1"), count)

    def branch(self):
        count, ways = self.random.randint(1, 3), self.random.randint(1, 3)
        corner = self.add(f"s32[1,1] slice({self.some(1)[0]}), slice={{[0:1], [0:1]}}")
        index = self.add(f"s32[] remainder({self.add(f's32[] reshape({corner})')}, {self.add('s32[] constant(4)')})")
        operands = [self.pack(count)] * ways if self.random.random() < 0.6 else [self.pack(count) for _ in range(ways)]
        names = ", ".join(self.inner(count, count) for _ in range(ways))
        text = f"conditional({index}, {', '.join(operands)}), branch_computations={{{names}}}"
        self.unpack(self.add(f"{self.writer.tuple_shape(count)} {text}"), count)

    def call(self):
        count, result_count = self.random.randint(1, 3), self.random.randint(1, 3)
        text = f"call({self.pack(count)}), to_apply={self.inner(count, result_count)}"
        self.unpack(self.add(f"{self.writer.tuple_shape(result_count)} {text}"), result_count)
