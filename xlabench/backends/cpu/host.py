"""The processor that code is generated for."""

from __future__ import annotations

import functools
from dataclasses import dataclass


@dataclass(frozen=True)
class Host:
    cpu: str
    """LLVM's name for it."""
    features: frozenset[str]
    """LLVM's names of the instruction sets that it has."""

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512bw" in self.features else 32 if "avx2" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 32 if self.features & {"avx512bw", "neon"} else 16

    @property
    def has_fma(self) -> bool:
        return bool(self.features & {"fma", "neon"})

    @property
    def feature_string(self) -> str:
        return ",".join(f"+{feature}" for feature in sorted(self.features))


@functools.cache
def this_host() -> Host:
    from llvmlite import binding

    features = frozenset(name for name, present in binding.get_host_cpu_features().items() if present)
    return Host(binding.get_host_cpu_name(), features)
