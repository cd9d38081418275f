"""GPUs as XLA:GPU wants them described, when it compiles for one that is not there."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from xlabench.backends.gpu.cards import CARDS, Card, find_card
from xlabench.core import Error


class _Chip(NamedTuple):
    cores: int
    lanes: int
    """Of f32 arithmetic, in each core."""
    gigahertz: float
    l2_mebibytes: int
    shared_kibibytes: int
    threads: int
    """That a core can hold."""


_CHIPS = {
    "T4": _Chip(40, 64, 1.59, 4, 64, 1024),
    "L4": _Chip(58, 128, 2.04, 48, 100, 1536),
    "RTX 4090": _Chip(128, 128, 2.52, 72, 100, 1536),
    "A100": _Chip(108, 64, 1.41, 40, 164, 2048),
    "H100": _Chip(132, 128, 1.98, 50, 228, 2048),
    "H200": _Chip(132, 128, 1.98, 50, 228, 2048),
    "B200": _Chip(148, 128, 1.965, 126, 228, 2048),
}
_RESERVED_BYTES = 1 << 30
"""About what the driver keeps of a card's nominal memory."""


class XlaTarget(NamedTuple):
    card: Card
    config: str
    """A `GpuTargetConfigProto` as text."""


def find_target(card: object) -> XlaTarget:
    """By a card's name, or from a target config's text or file, such as the `gpu_target_config.pbtxt` of a dump."""
    if isinstance(card, os.PathLike) or str(card).endswith((".pbtxt", ".txtpb", ".textproto")):
        try:
            return _own_target(Path(str(card)).expanduser().read_text(errors="replace"))
        except OSError as error:
            raise Error(f"cannot read {card}: {error.strerror}") from None
    if "{" in str(card):
        return _own_target(str(card))
    known = find_card(str(card))
    return XlaTarget(known, _config(known, _CHIPS[known.name]))


def _config(card: Card, chip: _Chip) -> str:
    major, minor = divmod(int(card.architecture.removeprefix("sm_")), 10)
    shared = chip.shared_kibibytes << 10
    facts = {
        "core_count": chip.cores,
        "fpus_per_core": chip.lanes,
        "clock_rate_ghz": chip.gigahertz,
        "memory_bandwidth": int(card.bytes_per_second),
        "device_memory_size": card.memory_bytes - _RESERVED_BYTES,
        "l2_cache_size": chip.l2_mebibytes << 20,
        "shared_memory_per_core": shared,
        "shared_memory_per_block": 48 << 10,
        "shared_memory_per_block_optin": shared - 1024 if major >= 8 else shared,
        "threads_per_warp": 32,
        "threads_per_block_limit": 1024,
        "threads_per_core_limit": chip.threads,
        "registers_per_block_limit": 1 << 16,
        "registers_per_core_limit": 1 << 16,
        "block_dim_limit_x": (1 << 31) - 1,
        "block_dim_limit_y": (1 << 16) - 1,
        "block_dim_limit_z": (1 << 16) - 1,
    }
    capability = f"cuda_compute_capability {{ major: {major} minor: {minor} }}"
    return (
        f'platform_name: "CUDA" device_description_str: "{card.name}"\n'
        "dnn_version_info { major: 9 minor: 10 } runtime_version { major: 12 minor: 9 }\n"
        f"gpu_device_info {{ {capability} {' '.join(f'{key}: {value}' for key, value in facts.items())} }}"
    )


def _own_target(config: str) -> XlaTarget:
    """A config has no figure for the tensor cores, so they count as those of the most similar card, for its size."""

    def number(pattern: str, name: str = "") -> float:
        if not (found := re.search(rf"\b{pattern}:\s*(\d[\d.]*)", config)):
            raise Error(f"the target config has no {name or pattern}; a dump's gpu_target_config.pbtxt is an example")
        return float(found[1])

    major = int(number(r"cuda_compute_capability\s*:?\s*\{[^}]*major", "cuda_compute_capability"))
    minor = re.search(r"cuda_compute_capability[^}]*minor:\s*(\d+)", config)
    capability = 10 * major + (int(minor[1]) if minor else 0)
    like = min(CARDS.values(), key=lambda card: abs(int(card.architecture.removeprefix("sm_")) - capability))
    flops = 2e9 * number("core_count") * number("fpus_per_core") * number("clock_rate_ghz")
    name, scale = re.search(r'device_description_str:\s*"([^"]+)"', config), flops / like.f32_flops
    card = replace(
        like,
        name=name[1] if name else f"sm_{capability}",
        architecture=f"sm_{capability}",
        memory_bytes=int(number("device_memory_size")),
        bytes_per_second=number("memory_bandwidth"),
        f32_flops=flops,
        f64_flops=scale * like.f64_flops,
        tf32_flops=scale * like.tf32_flops,
        f16_flops=scale * like.f16_flops,
    )
    return XlaTarget(card, config)
