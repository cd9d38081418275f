"""Modules from JAX functions."""

from typing import Any

from xlabench import interop
from xlabench.ir import Module
from xlabench.text.parser import Parser


def from_jax(fn: Any, *args: Any, optimized: bool = False, **kwargs: Any) -> Module:
    """The HLO of a JAX function on some arguments, with its constants whole and its source lines.

    Arguments are arrays, shapes such as "f32[8,4]", or pytrees of those. The module has a parameter for each leaf, in
    the order of `jax.tree.leaves((args, kwargs))`. With `optimized`, it is the module after XLA's own passes.
    `fn` may also be jitted already, or what `.lower()` or `.compile()` gave.
    """
    return Parser(interop.trace_to_hlo(fn, args, kwargs, optimized=optimized), "<jax>", check=True).module()
