"""Compares the CPU executor with XLA:CPU on the same HLO text, and prints a Markdown table. Run it on an idle machine.

    python benchmarks/cpu.py [--rounds N] [--profile] [NAME or FILE.hlo or FOLDER ...]

A ratio is XLA's time over xlabench's, so above 1 xlabench is faster. The two take turns, and the median of the rounds'
ratios counts, up to 10 in the mean. Compile time runs from the text to the first result. `--profile` prints each
kernel's time instead, and needs no jax.
"""

import argparse
import os
import platform
import re
import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import xlabench as xb
from xlabench.backends.cpu.host import available_threads
from xlabench.backends.units import seconds_text

WORKLOADS = Path(__file__).parent / "workloads"
TINY = """HloModule tiny, entry_computation_layout={(f32[8]{0}, f32[8]{0})->f32[8]{0}}
ENTRY main {
  x = f32[8] parameter(0)
  y = f32[8] parameter(1)
  ROOT sum = f32[8] add(x, y)
}"""
# By default glibc gives large blocks back to the system, and XLA would be timed on page faults.
KEEP_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32), "MALLOC_ARENA_MAX": "1"}


class Ours:
    def __init__(self, text, arguments):
        self.executable, self.arguments = xb.compile(xb.parse(text)), arguments

    def __call__(self):
        return self.executable(*self.arguments).leaves()

    def temp_bytes(self):
        return self.executable.memory.temp_bytes


class Xla:
    def __init__(self, text, arguments):
        import jax
        from jax.extend.backend import get_backend
        from jaxlib import _hlo, _jax
        from jaxlib.cpu import _lapack

        _lapack.initialize()  # JAX does so only when it lowers a factorization.
        client = get_backend("cpu")
        program = _jax.mlir.hlo_to_stablehlo(_hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto())
        self.executable = client.compile_and_load(program, client.devices()[:1], _jax.CompileOptions())
        self.arguments = jax.device_put(arguments, client.devices()[0])

    def __call__(self):
        return [result.block_until_ready() for result in self.executable.execute(self.arguments)]

    def temp_bytes(self):
        return self.executable.get_compiled_memory_stats().temp_size_in_bytes


class Row(NamedTuple):
    """Each pair is XLA's figure and then ours."""

    run: tuple[float, float]
    run_ratio: float
    compile: tuple[float, float]
    temp_bytes: tuple[int, int]


def arguments_for(module):
    generator = np.random.default_rng(0)

    def draw(shape):
        is_integer = shape.element_type.is_integer
        values = generator.integers(0, 256, shape.dimensions) if is_integer else generator.normal(size=shape.dimensions)
        return np.asarray(values).astype(shape.element_type.dtype)

    return [draw(shape) for shape in module.signature.parameters]


def median_seconds(call):
    time.sleep(0.02)  # The other side's threads stop spinning.
    call()
    samples, deadline = [], time.perf_counter() + 0.05
    while len(samples) < 3 or time.perf_counter() < deadline:
        began = time.perf_counter()
        call()
        samples.append(time.perf_counter() - began)
    return statistics.median(samples)


def check_agreement(theirs, ours):
    for number, (expected, actual) in enumerate(zip(theirs, ours, strict=True)):
        tolerance = 0 if actual.dtype.kind in "biu" else 1e-2 if actual.dtype.itemsize < 4 else 1e-4
        expected, actual = np.asarray(expected, np.float64), np.asarray(actual, np.float64)
        if not np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected):
            raise SystemExit(f"result {number} differs from XLA's")


def measure(text, rounds):
    arguments, sides, compile_seconds = arguments_for(xb.parse(text)), [], []
    for side in (Xla, Ours):
        began = time.perf_counter()
        sides.append(side(text, arguments))
        sides[-1]()
        compile_seconds.append(time.perf_counter() - began)
    check_agreement(*(side() for side in sides))
    times = [[median_seconds(side) for side in sides] for _ in range(rounds)]
    ratio = statistics.median(theirs / ours for theirs, ours in times)
    medians = tuple(map(statistics.median, zip(*times)))
    return Row(medians, ratio, tuple(compile_seconds), tuple(side.temp_bytes() for side in sides))


def processor():
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return names[0] if names else platform.machine()


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_comparison(files, rounds):
    import jax

    jax.config.update("jax_enable_x64", True)
    tiny = measure(TINY, rounds)  # It also takes each side's start-up out of the compile times.
    print(f"{processor()}, {available_threads()} threads, Python {platform.python_version()}, jax {jax.__version__}\n")
    print_row("Program", *(f"{side} {what}" for what in ("run", "compile") for side in ("XLA", "Our", "Ratio,")),
              "XLA temp MiB", "Our temp MiB")  # fmt: skip
    print_row("---", *["---:"] * 8)
    rows = []
    for file in files:
        rows.append(row := measure(file.read_text(), rounds))
        print_row(
            f"`{file.stem}`",
            *map(seconds_text, row.run),
            f"{row.run_ratio:.2f}",
            *map(seconds_text, row.compile),
            f"{row.compile[0] / row.compile[1]:.2f}",
            *(f"{size / 2**20:.2f}" for size in row.temp_bytes),
        )
    run = statistics.geometric_mean(min(row.run_ratio, 10) for row in rows)
    compile_ = statistics.geometric_mean(row.compile[0] / row.compile[1] for row in rows)
    sums = [f"**{sum(sizes) / 2**20:.2f}**" for sizes in zip(*(row.temp_bytes for row in rows))]
    print_row("Geometric mean, or sum", "", "", f"**{run:.2f}**", "", "", f"**{compile_:.2f}**", *sums)
    print(f"\nA call that adds two `f32[8]`: XLA {seconds_text(tiny.run[0])}, xlabench {seconds_text(tiny.run[1])}.")


def find(name):
    path = Path(name)
    if path.is_dir():
        return sorted(path.glob("*.hlo"))
    found = [path] if path.is_file() else sorted(WORKLOADS.parent.glob(f"*/{name}.hlo"))
    if not found:
        raise SystemExit(f"{name} is neither a file nor a workload")
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("programs", nargs="*", default=[WORKLOADS])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--profile", action="store_true")
    options = parser.parse_args()
    files = [file for name in options.programs for file in find(name)]
    if options.profile:
        for module in map(xb.load, files):
            print(xb.compile(module).profile(*arguments_for(module)), end="\n\n", flush=True)
    elif sys.platform == "linux" and not KEEP_PAGES.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | KEEP_PAGES)
    else:
        print_comparison(files, options.rounds)


if __name__ == "__main__":
    main()
