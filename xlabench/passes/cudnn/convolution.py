import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xlabench.core import Shape
from xlabench.ir import Editor, ModuleEditor, Node
from xlabench.ops.attributes import ConvDims, WindowDim
from xlabench.ops.custom import cudnn
from xlabench.ops.movement import padded_size
from xlabench.ops.windows import window_padding, window_span
from xlabench.passes.base import Pass, instructions
from xlabench.passes.cudnn.calls import add_call, can_call
from xlabench.passes.layout.renaming import take_name

_SCRATCH = Shape.array("u8", [0])


@dataclass(frozen=True)
class CudnnConvolutionRewriter(Pass):
    """Turns each convolution into a call to cuDNN's forward, backward-input or backward-filter routine. A gradient
    is called with its forward convolution's window and dimension labels, so all three want the same layouts."""

    name = "conv-rewriter"

    def run(self, edit: ModuleEditor) -> None:
        rewriter_of = functools.cache(_Rewriter)
        for editor, node in instructions(edit, "convolution", fused=False):
            if can_call(editor, node):
                rewriter = rewriter_of(editor)
                call = rewriter.backward_input(node) or rewriter.backward_filter(node) or rewriter.forward(node)
                take_name(editor, node, editor.element(call, 0, call))


class _Rewriter:
    """Any convolution can be called in several ways, so each method looks for signs of what it was written as."""

    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        # The operands of the forward convolutions so far, each with the two dimensions that a gradient swaps.
        self._inputs: set[tuple[str, int, int]] = set()
        self._filters: set[tuple[str, int, int]] = set()

    def forward(self, node: Node) -> Node:
        dims = node.attrs["dim_labels"]
        self._inputs.add((node.operands[0], dims.input_batch, dims.input_feature))
        self._filters.add((node.operands[1], dims.kernel_input, dims.kernel_output))
        self.editor.owner.use_rule("forward")
        return self._call(node, cudnn.CONV_FORWARD, self.editor.operands(node))

    def backward_input(self, node: Node) -> Node | None:
        """The input's gradient slides the reversed filter over the output's gradient, spread out by the stride."""
        editor, dims, window = self.editor, node.attrs["dim_labels"], node.attrs["window"]
        gradient, kernel = editor.operands(node)
        if node.attrs["batch_group_count"] > 1 or any(dim.stride > 1 for dim in window):
            return None
        flips = {d for d, dim in zip(dims.kernel_spatial, window) if not dim.reversed}
        if kernel.opcode == "reverse" and not editor.is_fixed(kernel):
            flips ^= set(kernel.attrs["dimensions"])
            (kernel,) = editor.operands(kernel)
        flips = {d for d in flips if kernel.shape.dimensions[d] > 1}
        is_reversed = not flips and any(dim.size > 1 for dim in window)
        is_swapped = not flips and (kernel.name, dims.kernel_output, dims.kernel_input) in self._filters
        if not (is_reversed or is_swapped or any(dim.base_dilation > 1 for dim in window)):
            return None
        forward = []
        for dim, source, target in zip(window, dims.output_spatial, dims.input_spatial):
            low = window_span(dim) - 1 - dim.pad_low
            partial = WindowDim(dim.size, dim.base_dilation, low, window_dilation=dim.window_dilation)
            forward.append(_padded(partial, node.shape.dimensions[source], gradient.shape.dimensions[target]))
        if _crops(forward):
            return None
        editor.owner.use_rule("backward-input")
        if flips:
            kernel = editor.add("reverse", [kernel], {"dimensions": tuple(sorted(flips))}, parents=[node])
        if (groups := node.attrs["feature_group_count"]) > 1:
            kernel = self._move_groups(node, kernel, groups, dims.kernel_output, dims.kernel_input)
        labels = ConvDims._make((*dims[6:], dims.kernel_output, dims.kernel_input, dims.kernel_spatial, *dims[:3]))
        return self._call(node, cudnn.CONV_BACKWARD_INPUT, [gradient, kernel], window=tuple(forward), dim_labels=labels)

    def backward_filter(self, node: Node) -> Node | None:
        """The filter's gradient slides the output's gradient over the input, with batch and features swapped."""
        dims, window, groups = node.attrs["dim_labels"], node.attrs["window"], node.attrs["batch_group_count"]
        source, gradient = self.editor.operands(node)
        if node.attrs["feature_group_count"] > 1 or any(dim.reversed for dim in window):
            return None
        sizes = [node.shape.dimensions[d] for d in dims.output_spatial]
        is_wide = any(
            dim.size >= size > 1 or dim.size > size or dim.window_dilation > 1 for dim, size in zip(window, sizes)
        )
        is_swapped = (source.name, dims.input_feature, dims.input_batch) in self._inputs
        if not (groups > 1 or is_swapped or (is_wide and dims.input_feature < dims.input_batch)):
            return None
        forward = []
        for dim, size, d in zip(window, sizes, dims.input_spatial):
            partial = dim._replace(size=size, stride=dim.window_dilation, window_dilation=dim.stride)
            forward.append(_padded(partial, source.shape.dimensions[d], dim.size))
        if _crops(forward):
            return None
        self.editor.owner.use_rule("backward-filter")
        labels = ConvDims._make((dims.input_feature, dims.input_batch, dims.input_spatial, *dims[6:], *dims[3:6]))
        attrs = {"window": tuple(forward), "dim_labels": labels, "feature_group_count": groups, "batch_group_count": 1}
        return self._call(node, cudnn.CONV_BACKWARD_FILTER, [source, gradient], **attrs)

    def _move_groups(self, node: Node, kernel: Node, groups: int, source: int, target: int) -> Node:
        editor, (apart, order, merged) = self.editor, cudnn.regrouping(kernel.shape, groups, source, target)
        kernel = editor.add("reshape", [kernel], parents=[node], shape=apart)
        kernel = editor.add("transpose", [kernel], {"dimensions": order}, parents=[node])
        return editor.add("reshape", [kernel], parents=[node], shape=merged)

    def _call(self, node: Node, target: str, operands: Sequence[Node], **changed: Any) -> Node:
        shape = Shape.tuple_of([node.shape, _SCRATCH])
        return add_call(self.editor, node, target, operands, shape, **{**node.attrs, **changed})


def _padded(dim: WindowDim, size: int, places: int) -> WindowDim:
    """A window with high padding that gives it so many places. A stride leaves a choice: the most even one."""
    least = (places - 1) * dim.stride + window_span(dim) - padded_size(size, window_padding(dim._replace(pad_high=0)))
    return dim._replace(pad_high=min(max(dim.pad_low, least), least + dim.stride - 1))


def _crops(window: Sequence[WindowDim]) -> bool:
    return any(dim.pad_low < 0 or dim.pad_high < 0 for dim in window)
