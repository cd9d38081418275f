"""The processor that code is generated for."""

import ctypes
import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass

_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20


@dataclass(frozen=True)
class Host:
    cpu: str
    """LLVM's name for it."""
    features: frozenset[str]
    """LLVM's names of the instruction sets that it has."""
    absent: frozenset[str] = frozenset()
    """Those that it is known to lack. A virtual machine may hide some of what the processor's name implies."""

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
    def converts_f16(self) -> bool:
        return bool(self.features & {"f16c", "neon"})

    @property
    def feature_string(self) -> str:
        flags = [f"-{name}" for name in sorted(self.absent)] + [f"+{name}" for name in sorted(self.features)]
        return ",".join(flags)


def host_of(triple: str, cpu: str, reported: Mapping[str, bool]) -> Host:
    """LLVM reports few features or none on macOS and on Windows for ARM, so each platform's baseline is added."""
    if not triple.startswith(("aarch64", "arm64")):
        baseline = {"sse2"}
    else:
        baseline = {"neon", "fp-armv8", "dotprod"} if "apple" in triple else {"neon", "fp-armv8"}
    features = frozenset(baseline.union(name for name, is_present in reported.items() if is_present))
    return Host(cpu, features, frozenset(reported) - features)


@functools.cache
def this_host() -> Host:
    from llvmlite import binding

    try:
        reported = binding.get_host_cpu_features()
    except RuntimeError:
        reported = {}
    triple = binding.get_process_triple()
    if triple.startswith("aarch64") and "linux" in triple:  # LLVM does not ask the kernel about this one.
        reported = {**reported, "dotprod": bool(ctypes.CDLL(None).getauxval(_AT_HWCAP) & _HWCAP_ASIMDDP)}
    return host_of(triple, binding.get_host_cpu_name(), reported)


def available_threads() -> int:
    """How many this process may run at once."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
