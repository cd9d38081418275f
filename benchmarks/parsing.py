"""How fast text is read: against XLA's parser, as a module grows, and for large constants.

    python benchmarks/parsing.py [FILE.hlo ...]

Each figure is the best of several runs. The comparison with XLA needs jax.
"""

import argparse
import importlib.util
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import xlabench as xb
from xlabench.core.literal_text import literal_text, parse_literal
from xlabench.ir import verify


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def against_xla(paths: list[Path]) -> None:
    from jaxlib import _hlo

    print(f"{'file':40} {'instructions':>12} {'XLA':>9} {'parse':>9} {'ratio':>6} {'+ verify':>9} {'ratio':>6}")
    for path in paths:
        text = path.read_text()
        theirs = seconds(partial(_hlo.hlo_module_from_text, text), 5)
        ours = [seconds(partial(xb.parse, text, verify=check), 5) for check in (False, True)]
        cells = "".join(f" {1e3 * t:6.1f} ms {t / theirs:6.1f}" for t in ours)
        print(f"{path.name[:40]:40} {xb.parse(text).instruction_count:12,} {1e3 * theirs:6.1f} ms{cells}")


def chain(length: int) -> str:
    opcodes = ("add", "maximum", "subtract", "minimum")
    lines = [f"  v{i} = f32[4] {opcodes[i % 4]}(v{i - 1}, v0)" for i in range(1, length)]
    return "\n".join(["ENTRY chain {", "  v0 = f32[4] parameter(0)", *lines, "}"])


def stage_seconds(length: int) -> dict[str, float]:
    text = chain(length)
    module = xb.parse(text)
    return {
        "parse": seconds(lambda: xb.parse(text, verify=False)),
        "verify": seconds(lambda: verify(replace(module))),  # A copy, since a verified module is remembered.
        "print": seconds(lambda: str(module)),
        "evaluate": seconds(lambda: xb.evaluate(module, np.ones(4, np.float32))),
    }


def growth(short: int = 10_000, long: int = 100_000) -> None:
    before, after = stage_seconds(short), stage_seconds(long)
    print(f"{'chained instructions':20} {short:10,} {long:10,}  ratio (linear is {long // short})")
    for stage in before:
        print(f"{stage:20} {before[stage]:8.3f} s {after[stage]:8.3f} s {after[stage] / before[stage]:6.1f}")


def constants() -> None:
    values = np.random.default_rng(0).standard_normal((1000, 1000)) * 100
    print(f"{'constant':20} {'print':>10} {'parse':>10}")
    for element_type in ("f32", "bf16", "s32"):
        shape = xb.Shape.array(element_type, values.shape)
        literal = xb.Literal(shape, values.astype(shape.element_type.dtype))
        times = seconds(partial(literal_text, literal)), seconds(partial(parse_literal, literal_text(literal), shape))
        print(f"{shape.text(layout=False):20} {times[0]:8.3f} s {times[1]:8.3f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path, default=[Path(__file__).parent / "workloads/gpt_train.hlo"])
    files = parser.parse_args().files
    if importlib.util.find_spec("jaxlib"):
        against_xla(files)
        print()
    growth()
    print()
    constants()
