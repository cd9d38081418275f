"""Profiles of XLA's modules, from its profiler's events."""

from __future__ import annotations

import gzip
import json
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from xlabench.analysis.cost import cost
from xlabench.backends.gpu.cards import Card, find_card
from xlabench.backends.timing import KernelProfile, Profile, Roofline, Timing
from xlabench.core import Error, did_you_mean
from xlabench.interop.conversion import require_jax, why_no_jax
from xlabench.interop.server.traces import KernelEvent, events_among
from xlabench.interop.worker import WORKER, XlaError
from xlabench.ir import Instruction, Module
from xlabench.ir.graph import post_order
from xlabench.ir.module import check_module
from xlabench.ops import Trait


def profile_of(
    module: Module, events: Sequence[KernelEvent], backend: str, roofline: Roofline | None, total: Timing | None = None
) -> Profile:
    """Of the first device. Without a total, a call lasts from its first kernel's start to its last one's end."""
    named = {each.name: each for each in module.instructions}
    events = [each for each in events if each["instruction"] in named]
    devices = sorted({each["device"] for each in events}, key=lambda name: ("host" in name, len(name), name))
    runs = _runs(module, [each for each in events if each["device"] == devices[0]], named)
    seen = {each["instruction"] for run in runs for each in run}
    busy = {named[name].body.name for name in seen}
    seconds, launches = [defaultdict[str, float](float) for _ in runs], Counter[str]()
    for times, run in zip(seconds, runs):
        for event in run:
            times[event["instruction"]] += event["seconds"]
            launches[event["instruction"]] += 1
    works, kernels = cost(module).by_path, []
    for name, each in named.items():
        if name not in seen:
            continue
        inside = post_order(each.node.callees, lambda callee: module.bodies[callee].callees)
        if each.node.has(Trait.CONTROL_FLOW) and busy.intersection(inside):
            continue  # A loop's own event spans those of its body, unless XLA has made one kernel of it.
        timing, count = Timing(tuple(times[name] for times in seconds)), max(round(launches[name] / len(runs)), 1)
        repeats = 1 if each.body is module.entry_body else count  # A library's call may launch several kernels.
        flops, moved = works[each.path]
        share = repeats * roofline.seconds(flops, moved) / timing.median if roofline and timing.median else None
        kernels.append(KernelProfile(each, timing, count, repeats * flops, repeats * moved, roofline_share=share))
    spans = tuple(max(each["start"] + each["seconds"] for each in run) - run[0]["start"] for run in runs)
    note = f"These are the times of the first of {len(devices)} devices." if len(devices) > 1 else ""
    return Profile(module, backend, total or Timing(spans), tuple(kernels), roofline, note)


def _runs(module: Module, events: Sequence[KernelEvent], named: dict[str, Instruction]) -> list[list[KernelEvent]]:
    """Where the trace does not tell calls apart, a new one begins when its first kernel of the entry comes again."""
    runs: dict[object, list[KernelEvent]] = defaultdict(list)
    first = next((each["instruction"] for each in events if named[each["instruction"]].body is module.entry_body), None)
    number, previous, is_only_kernel = 0, None, all(each["instruction"] == first for each in events)
    for event in events:
        number += event["instruction"] == first and (previous != first or is_only_kernel)
        previous = event["instruction"]
        runs[event["run"] or max(number, 1)].append(event)
    return list(runs.values())


def load_profile(path: str | os.PathLike[str], module: Module, *, card: str | None = None) -> Profile:
    """Read a trace of `jax.profiler` as the profile of a module.

    Args:
        path: The folder given to `jax.profiler.trace`, whose latest trace is read, or an `.xplane.pb` or
            `.trace.json.gz` file in it. The latter needs no jax.
        module: The module as XLA compiled it for that run, from `xb.from_jax(compiled)` or from a dump.
        card: The GPU that it ran on, such as "H100", to draw its nominal roofline.

    Returns:
        A profile, with each kernel's time, FLOPs, bytes and source line, and `.by_scope()`.

    Example:
        >>> profile = xb.load_profile("/tmp/trace", xb.from_jax(step.lower(x).compile()))  # doctest: +SKIP
    """
    check_module(module)
    events = _read(_trace_file(path))
    if not events:
        raise Error(f"{path} has no kernels of XLA's; was the function called, and waited for, while it was traced?")
    ours = [each for each in events if each["module"] in (module.name, "")]
    if not ours:
        names = sorted({each["module"] for each in events})
        hint = did_you_mean(module.name, names) or f"; it has {', '.join(names[:8])}"
        raise Error(f"the trace has no kernels of {module.name}{hint}")
    kernels = {each["instruction"] for each in ours}
    known = kernels & {each.name for each in module.instructions}
    if not module.header.is_scheduled or 2 * len(known) < len(kernels):
        raise Error(
            f"this is not the form of {module.name} that the trace ran: it has {len(known)} of the {len(kernels)} "
            "kernels. Pass the module as XLA compiled it: xb.from_jax(fn.lower(*args).compile()), or a dump's last step"
        )
    on_cpu = all("host" in each["device"] for each in ours)
    roofline = roofline_of(find_card(card)) if card else None
    return profile_of(module, ours, f"XLA's trace of {'the CPU' if on_cpu else card or 'the device'}", roofline)


def _trace_file(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"load_profile needs a path first, and then a module; it got {type(path).__name__}")
    given = Path(path).expanduser()
    if not given.is_dir():
        return given
    kinds = ("*.trace.json.gz",) if why_no_jax() else ("*.xplane.pb", "*.trace.json.gz")
    for kind in kinds:
        if found := max(given.rglob(kind), key=lambda file: file.stat().st_mtime_ns, default=None):
            return found
    raise Error(f"{path} has no file {' or '.join(kinds)}, which jax.profiler.trace writes")


def _read(file: Path) -> list[KernelEvent]:
    try:
        data = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        if ".json" not in file.suffixes:
            require_jax(f"reading {file.name}")
            return list(WORKER.call("traces.events_of", data).result)
        records = json.loads(data)["traceEvents"]
        planes = {each["pid"]: each["args"]["name"] for each in records if each.get("name") == "process_name"}
        spans = (each for each in records if each.get("ph") == "X")
        return events_among(
            (x["ts"] / 1e6, x.get("dur", 0) / 1e6, x["name"], planes.get(x["pid"], ""), x.get("args", {}))
            for x in spans
        )
    except (OSError, EOFError, ValueError, LookupError, TypeError, AttributeError, XlaError) as error:
        raise Error(f"cannot read {file} as a trace: {getattr(error, 'strerror', None) or error}") from None


def roofline_of(card: Card) -> Roofline:
    """With the tensor cores' rate for TF32, which XLA uses for f32 products by default."""
    return Roofline(card.tf32_flops, card.bytes_per_second)
