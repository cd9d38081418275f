"""Running passes in order."""

import ast
import dataclasses
from collections.abc import Iterable, Iterator

from xlabench.core import Error, did_you_mean
from xlabench.core.collector import collector_paused
from xlabench.core.errors import failure_text
from xlabench.ir import Module, verify
from xlabench.ir.module import check_module
from xlabench.passes.algebraic_simplifier import AlgebraicSimplifier
from xlabench.passes.base import REGISTRY, Pass, spelling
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
from xlabench.passes.transpose_folding import TransposeFolding
from xlabench.passes.tuple_simplifier import TupleSimplifier
from xlabench.passes.while_simplifier import WhileLoopSimplifier
from xlabench.passes.while_unroller import WhileLoopUnroller

PassSpec = str | Pass | type[Pass]


class PassError(Error):
    """A pass that raised, or left the module invalid."""


def default_passes(target: str = "cpu") -> list[Pass]:
    """The pipeline that `optimize` and `compile` run for a target. No name occurs twice."""
    if target not in ("cpu", "gpu"):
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
    found = {spelling(each): kind for each, kind in known.items()}.get(spelling(name))
    if found is None:
        raise Error(f"there is no pass {name!r}{did_you_mean(name, known) or '; there are ' + ', '.join(REGISTRY)}")
    return found


def _parse_options(text: str) -> dict[str, object]:
    try:
        call = ast.parse(f"options{text}", mode="eval").body
        if isinstance(call, ast.Call) and not call.args:
            return {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError):
        pass
    raise Error(f"cannot read the options {text}; write them as in algsimp(unsafe=True)")


@collector_paused()
def run_pass(step: Pass, module: Module) -> Module:
    """Run one pass and verify what it changed."""
    try:
        result = step(module)
    except Exception as error:
        raise PassError(f"the pass {step.name} failed: {failure_text(error)}") from error
    if result is module:
        return result
    if not isinstance(result, Module):
        raise PassError(f"the pass {step.name} must give a Module, not {type(result).__name__}")
    try:
        verify(result, since=module)
    except Error as error:
        raise PassError(f"the pass {step.name} broke the module: {error}") from error
    if not module.signature.compatible(result.signature):
        raise PassError(f"the pass {step.name} changed the signature from {module.signature} to {result.signature}")
    return result


def stages(module: Module, passes: Iterable[Pass]) -> Iterator[tuple[Pass, Module]]:
    """Each pass with the module after it."""
    for step in passes:
        module = run_pass(step, module)
        yield step, module


def optimize(module: Module, passes: Iterable[PassSpec] | PassSpec | None = None, target: str = "cpu") -> Module:
    """Run passes, given as objects or as names such as `"algsimp(unsafe=True)"`. `None` is the target's pipeline."""
    check_module(module)
    verify(module)
    for step in resolve(passes, target):
        module = run_pass(step, module)
    return module
