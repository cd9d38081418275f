from dataclasses import dataclass

import numpy as np

from xlabench.core import ElementType
from xlabench.ir import Body, Editor, Instruction, Module, ModuleEditor, Node
from xlabench.ir.graph import post_order
from xlabench.ir.module import check_module
from xlabench.ops import Trait, opcodes_with
from xlabench.ops.combining import identity
from xlabench.passes.base import Pass
from xlabench.passes.element_types import narrow_float
from xlabench.passes.retyping import Retyper, converted, swapped, types_in
from xlabench.passes.term import Terms

_F32 = ElementType.F32
_CARRIERS = frozenset(opcodes_with(Trait.VIEW, without=Trait.READS_BITS))
_TAKES_ANY_FLOAT = Trait.ELEMENTWISE | Trait.MOVES_DATA | Trait.GENERATED | Trait.APPLIES_SCALARS | Trait.CONTRACTION


@dataclass(frozen=True)
class LowerPrecision(Pass):
    """Runs an f32 program in a narrow type, except for the instructions named in `keep`. A narrow instruction rounds
    its operands and its result; views, such as reshape and slice, carry their operand's type. As in a JAX
    model that is cast, means and variances stay wide. The module's signature stays."""

    name = "lower-precision"

    dtype: str = "bf16"
    keep: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self._store_names("keep")
        object.__setattr__(self, "dtype", narrow_float(self.dtype))

    @staticmethod
    def candidates(module: Module, *, cast: bool = True) -> list[Instruction]:
        """The instructions that become narrow unless they are kept. Without `cast`, those that JAX keeps wide too."""
        check_module(module)
        found = []
        for name in _lowered_bodies(module):
            body = module.bodies[name]
            wide = _upcast_by_jax(module, body) if cast else ()
            for node in body.nodes:
                is_f32 = _F32 in types_in(node.shape, *body.operand_shapes(node))
                if is_f32 and _computes(node) and node.name not in wide:
                    found.append(Instruction(module, body, node))
        return found

    def run(self, edit: ModuleEditor) -> None:
        module = edit.module
        narrow = {each.path for each in self.candidates(module)} - {module[name].path for name in self.keep}
        retyper = Retyper(edit, _F32, ElementType.of(self.dtype))
        for name in _lowered_bodies(module):
            editor, widened = edit.edit(name), dict[str, None]()
            for node in editor:
                carries_narrow = node.opcode in _CARRIERS and node.operands[0] in widened
                if not carries_narrow and f"{name}/{node.name}" not in narrow:
                    continue
                if _takes_narrow_floats(editor, node):
                    _saturate_infinities(retyper, editor, node)
                    restored = retyper.retype(editor, node)
                    if restored.name != node.name:
                        retyper.twins[name, restored.name], widened[restored.name] = node.name, None
                else:
                    _round_around(retyper, editor, node)
            editor.remove_dead(list(widened))
            edit.commit(name)


def _upcast_by_jax(module: Module, body: Body) -> set[str]:
    """JAX takes the mean or the variance of a narrow array in f32, and so do Flax's normalizations."""
    wide = set()
    for node in body.nodes:
        if not node.metadata.op_name:
            continue
        metadata = Instruction(module, body, node).metadata
        is_flax = any(frame.file.endswith("normalization.py") and "flax" in frame.file for frame in metadata.stack[:1])
        if is_flax or "jit(_var)" in metadata.op_name or "jit(_std)" in metadata.op_name:
            wide.add(node.name)
        elif node.opcode == "divide":
            total = body.through(node.operands[0], *_CARRIERS)
            # One call made both, so it is `mean` and not a sum that the user divides.
            if total.metadata.op_name.endswith("reduce_sum") and total.metadata.frame == node.metadata.frame:
                wide |= {total.name, node.name}
    return wide


def _lowered_bodies(module: Module) -> list[str]:
    """A reducer or comparator is not among them: it follows the instruction that applies it."""

    def runs(name: str) -> list[str]:
        return [each for n in module.bodies[name].nodes if not _computes(n) for each in n.callees]

    return post_order([module.entry_name], runs)


def _computes(node: Node) -> bool:
    if node.opcode in _CARRIERS or node.has(Trait.GIVEN | Trait.READS_BITS | Trait.FORWARDS) or node.op is None:
        return False
    if node.callees:
        return node.has(Trait.APPLIES_SCALARS) or node.opcode == "custom-call"
    return node.opcode == "rng" or not node.has(Trait.SIDE_EFFECT)


def _takes_narrow_floats(editor: Editor, node: Node) -> bool:
    types = types_in(node.shape, *(operand.shape for operand in editor.operands(node)))
    return node.has(_TAKES_ANY_FLOAT | Trait.SORTS) and not any(each.is_complex for each in types)


def _saturate_infinities(retyper: Retyper, editor: Editor, node: Node) -> None:
    """A type without infinities would make NaN of a maximum's start or a mask's fill, so they get its extremes."""
    terms = Terms(editor)
    for operand in (terms[name] for name in node.operands if (editor.name, name) not in retyper.twins):
        scalar = operand.scalar
        if operand.element_type is _F32 and scalar is not None and np.isinf(scalar):
            extreme = identity("maximum" if scalar < 0 else "minimum", retyper.new)
            if np.isfinite(extreme):
                terms.read = [operand]
                narrow = operand.constant(extreme, retyper.new).broadcast(operand.dimensions, ())
                retyper.twins[editor.name, operand.name] = narrow.name


def _round_around(retyper: Retyper, editor: Editor, node: Node) -> None:
    """Round the operands and the result of an instruction, such as an FFT, that exists only for wide types."""

    def rounded(value: Node) -> Node:
        narrow = converted(editor, value, swapped(value.shape, retyper.old, retyper.new), parent=node)
        return converted(editor, narrow, value.shape, parent=node)

    operands, users = tuple(rounded(value).name for value in editor.operands(node)), list(editor.users(node.name))
    result = rounded(editor.update(node.name, operands=operands, note=f"rounds to {retyper.new}"))
    editor.redirect(users, node, result)
