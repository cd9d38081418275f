"""Running passes in order."""

import ast
import dataclasses
from collections.abc import Iterable, Mapping

from xlabench.core import Error, did_you_mean
from xlabench.ir import Module, verify
from xlabench.ir.module import check_module
from xlabench.passes.algebraic_simplifier import AlgebraicSimplifier
from xlabench.passes.base import REGISTRY, Pass, look_up
from xlabench.passes.batch_norm_expander import BatchNormExpander
from xlabench.passes.call_inliner import CallInliner
from xlabench.passes.code_motion import WhileLoopInvariantCodeMotion
from xlabench.passes.conditional_simplifier import ConditionalSimplifier
from xlabench.passes.constant_folding import ConstantFolding
from xlabench.passes.cse import CSE
from xlabench.passes.cudnn import CudnnBatchNormRewriter, CudnnConvolutionRewriter
from xlabench.passes.dce import DCE
from xlabench.passes.fusion import Fusion
from xlabench.passes.layout import LayoutAssignment
from xlabench.passes.scheduler import MemoryScheduler
from xlabench.passes.spmd_partitioning import SpmdPartitioning
from xlabench.passes.stages import numbered, pass_stages
from xlabench.passes.transpose_folding import TransposeFolding
from xlabench.passes.tuple_simplifier import TupleSimplifier
from xlabench.passes.while_simplifier import WhileLoopSimplifier
from xlabench.passes.while_unroller import WhileLoopUnroller
from xlabench.spmd import partition_count

TARGETS = ("cpu", "gpu")
PassSpec = str | Pass | type[Pass]


def default_passes(target: str = "cpu") -> list[Pass]:
    """The pipeline that `optimize` and `compile` run by default.

    Args:
        target: "cpu" or "gpu".

    Returns:
        A new list of passes, in which no name occurs twice.

    Example:
        >>> xb.passes.default_passes("gpu")[-1].name
        'hlo-memory-scheduler'
    """
    if target not in TARGETS:
        raise Error(f"the target is 'cpu' or 'gpu', not {target!r}")
    on_gpu = target == "gpu"
    return [
        CallInliner(),
        *([CudnnBatchNormRewriter()] if on_gpu else []),
        BatchNormExpander(),
        TupleSimplifier(),
        WhileLoopSimplifier(),
        WhileLoopUnroller(),
        AlgebraicSimplifier(),
        ConstantFolding(),
        ConditionalSimplifier(),
        TransposeFolding(),
        WhileLoopInvariantCodeMotion(),
        CSE(),
        *([CudnnConvolutionRewriter()] if on_gpu else []),
        DCE(),
        LayoutAssignment(target="gpu" if on_gpu else "cpu"),
        Fusion(epilogues=not on_gpu),
        MemoryScheduler(),
    ]


def resolve(passes: Iterable[PassSpec] | PassSpec | None, target: str = "cpu") -> list[Pass]:
    """Pass objects for a list of names and objects. A name gets the options that the target's pipeline gives it."""
    defaults = default_passes(target)
    if passes is None:
        return defaults
    configured = {type(each): each for each in defaults}
    specs = passes if isinstance(passes, Iterable) and not isinstance(passes, str) else [passes]
    return [_resolve_one(spec, configured) for spec in specs]


def _resolve_one(spec: object, configured: dict[type[Pass], Pass]) -> Pass:
    if isinstance(spec, Pass):
        return spec
    options = {}
    if isinstance(spec, str):
        name, parenthesis, rest = spec.partition("(")
        options = _parse_options(parenthesis + rest) if parenthesis else {}
        spec = _find(name.strip())
    if not (isinstance(spec, type) and issubclass(spec, Pass)):
        raise Error(f"a pass is a name or an xb.passes.Pass, not {spec!r}")
    try:
        return dataclasses.replace(configured[spec], **options) if spec in configured else spec(**options)
    except TypeError as error:
        raise Error(f"the pass {spec.name} needs options: {error}") from None


def _find(name: str) -> type[Pass]:
    known = {kind.__name__: kind for kind in REGISTRY.values()} | REGISTRY
    if (found := look_up(name, known)) is None:
        raise Error(f"there is no pass {name!r}{did_you_mean(name, known) or '; there are ' + ', '.join(REGISTRY)}")
    return found


def _parse_options(text: str) -> dict[str, object]:
    try:
        call = ast.parse(f"options{text}", mode="eval").body
        if isinstance(call, ast.Call) and not call.args:
            return {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        pass
    raise Error(f"cannot read the options {text}; write them as in algsimp(unsafe=True)")


def row_name(name: str, passes: Mapping[str, Pass]) -> str:
    """A pass's name in a pipeline, from any of its spellings."""
    known = {type(each).__name__: key for key, each in reversed(list(passes.items()))}
    if found := look_up(str(name), known | {key: key for key in passes}):
        return found
    hint = did_you_mean(str(name), passes) or f"; it has {', '.join(passes)}"
    raise Error(f"this pipeline has no pass {name!r}{hint}")


def enabled(passes: Iterable[Pass], off: Iterable[str] = ()) -> dict[str, Pass]:
    """The passes that run, by their unique names."""
    named = numbered(passes)
    skipped = {row_name(name, named) for name in off}
    return {name: step for name, step in named.items() if name not in skipped}


def with_partitioning(module: Module, passes: Iterable[Pass]) -> list[Pass]:
    """A sharded module is partitioned before all else, whatever other passes run."""
    passes = list(passes)
    is_sharded = not module.is_partitioned and (partition_count(module) > 1 or bool(module.meshes))
    is_missing = is_sharded and not any(isinstance(step, SpmdPartitioning) for step in passes)
    return [SpmdPartitioning(), *passes] if is_missing else passes


def optimize(module: Module, passes: Iterable[PassSpec] | PassSpec | None = None, target: str = "cpu") -> Module:
    """Run compiler passes on a module.

    Args:
        module: The program.
        passes: Pass objects, or names such as `"algsimp(unsafe=True)"`. None is the target's pipeline.
        target: "cpu" or "gpu".

    Returns:
        The module after the passes, which is the same object if none changed it.

    Example:
        >>> module = xb.computation("f32[3]")(lambda x: (x * 1).reshape(3))
        >>> xb.optimize(module, ["algsimp"]).instruction_count
        1
    """
    check_module(module)
    verify(module)
    steps = resolve(passes, target)
    return pass_stages(module, enabled(with_partitioning(module, steps) if passes is None else steps))[-1].module
