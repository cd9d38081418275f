"""Running passes in order."""

from collections.abc import Iterable, Iterator

from xlabench.core import Error, did_you_mean
from xlabench.ir import Module, verify
from xlabench.passes.base import REGISTRY, Pass
from xlabench.passes.call_inliner import CallInliner
from xlabench.passes.constant_folding import ConstantFolding
from xlabench.passes.cse import CSE
from xlabench.passes.dce import DCE


def default_passes(target: str = "cpu") -> list[Pass]:
    if target not in ("cpu", "gpu"):
        raise Error(f"the target is 'cpu' or 'gpu', not {target!r}")
    return [CallInliner(), ConstantFolding(), CSE(), DCE()]


def resolve(passes: Iterable[str | Pass] | None, target: str = "cpu") -> list[Pass]:
    """Pass objects for a list of names and objects. A name gets the options that the target's pipeline gives it."""
    defaults = default_passes(target)
    if passes is None:
        return defaults
    configured = {each.name: each for each in defaults}

    def find(name: str) -> Pass:
        if name not in REGISTRY:
            raise Error(f"there is no pass {name!r}{did_you_mean(name, REGISTRY)}")
        return configured.get(name) or REGISTRY[name]()

    return [find(each) if isinstance(each, str) else each for each in passes]


def run_pass(step: Pass, module: Module) -> Module:
    """Run one pass and verify what it changed."""
    try:
        result = step(module)
        if result is not module:
            verify(result, since=module)
    except Error as error:
        raise Error(f"the pass {step.name} failed: {error}") from error
    return result


def stages(module: Module, passes: Iterable[Pass]) -> Iterator[tuple[Pass, Module]]:
    """Each pass with the module after it."""
    for step in passes:
        module = run_pass(step, module)
        yield step, module


def optimize(module: Module, passes: Iterable[str | Pass] | None = None, target: str = "cpu") -> Module:
    """Run passes, given as names or objects. `None` is the target's default pipeline."""
    for step in resolve(passes, target):
        module = run_pass(step, module)
    return module
