"""HLO text from a JAX function, and what JAX knows of the function besides."""

import contextlib
import functools
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.extend import source_info_util

from xlabench.core import Error, Literal, Shape
from xlabench.core.pytree import PyTree
from xlabench.interop.server.text import whole_text

_JAX_FRAMES = 10

# An instruction's source line should be the user's, even for a function that is all JAX's own.
source_info_util.register_exclusion(f"{Path(__file__).parent.parent}{os.sep}")


class Traced(NamedTuple):
    text: str
    positional: tuple[PyTree, ...]
    keywords: Mapping[str, PyTree]
    result: PyTree
    kept: tuple[int, ...]
    """The leaves of the arguments that have a parameter."""
    callbacks: Sequence[Callable[..., Any]]


def trace_to_hlo(fn: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], *, optimized: bool) -> Traced:
    try:
        staged = fn if isinstance(fn, jax.stages.Lowered | jax.stages.Compiled) else _lower(fn, args, kwargs)
        compiled = staged.compile() if optimized and isinstance(staged, jax.stages.Lowered) else staged
    except Exception as error:
        raise Error(f"JAX cannot trace {getattr(fn, '__name__', fn)}: {type(error).__name__}: {error}") from error
    if isinstance(compiled, jax.stages.Compiled):
        text = whole_text(compiled.runtime_executable().hlo_modules()[0])
    else:
        text = whole_text(staged.compiler_ir("hlo").as_hlo_module())
    # JAX has no public names for these two.
    if isinstance(staged, jax.stages.Lowered):
        kept, callbacks = (staged._lowering.compile_args[key] for key in ("kept_var_idx", "host_callbacks"))
    else:
        unloaded = staged._executable._unloaded_executable
        kept, callbacks = unloaded.kept_var_idx, unloaded.host_callbacks
    positional, keywords = (PyTree.of(part) for part in staged.args_info)
    named = dict(zip(keywords.keys, keywords.children))
    return Traced(text, positional.children, named, PyTree.of(staged.out_info), tuple(sorted(kept)), callbacks)


def _lower(fn: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    def example(leaf: Any) -> Any:
        if isinstance(leaf, str) and leaf.endswith(("]", "}")):
            leaf = Shape.parse(leaf)
        if isinstance(leaf, Shape):
            return jax.ShapeDtypeStruct(leaf.dimensions, leaf.element_type.dtype)
        return leaf.value if isinstance(leaf, Literal) else leaf

    def lower(jitted: Any) -> Any:
        with _whole_stacks():
            try:
                return jitted.lower(*args, **kwargs)
            except (RuntimeError, ValueError) as error:
                if "AbstractMesh" not in str(error):
                    raise
                return jitted.trace(*args, **kwargs).lower(lowering_platforms=("cpu",))

    args, kwargs = jax.tree.map(example, (args, kwargs))
    donated = []
    if isinstance(fn, jax.stages.Wrapped):
        # Its own options are kept, unless it needs a second jit and has no static argument to prevent that.
        lowered = lower(fn)
        if is_nnx := not isinstance(lowered, jax.stages.Lowered):
            lowered, fn = lowered.lowered, _giving_updates(fn)
        given = len(jax.tree.leaves(lowered.args_info))
        drops_argument = len(lowered._lowering.compile_args["kept_var_idx"]) < given
        if not (is_nnx or drops_argument) or given != len(jax.tree.leaves((args, kwargs))):
            return lowered
        infos = map(jax.tree.leaves, lowered.args_info[0])
        donated = [number for number, leaves in enumerate(infos) if any(leaf.donated for leaf in leaves)]
    return lower(jax.jit(fn, keep_unused=True, donate_argnums=donated))


def _giving_updates(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Flax's `nnx.jit` changes its arguments in place. They must be results, or a training step would be dead code."""

    @functools.wraps(fn, updated=())
    def pure(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        before = [(argument, jax.tree.leaves(argument)) for argument in (*args, *kwargs.values())]
        result = fn(*args, **kwargs)
        return result, *(each for each, old in before if any(map(operator.is_not, old, jax.tree.leaves(each))))

    return pure


@contextlib.contextmanager
def _whole_stacks() -> Iterator[None]:
    """JAX keeps the ten innermost frames, which in a Flax model may all be Flax's. A limit of the user's stays."""
    limit = jax.config.jax_traceback_in_locations_limit
    jax.config.update("jax_traceback_in_locations_limit", -1 if limit == _JAX_FRAMES else limit)
    try:
        yield
    finally:
        jax.config.update("jax_traceback_in_locations_limit", limit)
