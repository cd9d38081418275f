"""Hypothesis strategies for shapes and literals."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from xlabench.core import ElementType, Layout, Literal, Shape

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
element_types = st.sampled_from([member for member in ElementType if member.bits])


@st.composite
def tiles(draw):
    leading = draw(st.lists(st.sampled_from([-1, 1, 2, 3]), max_size=2))
    return (*leading, draw(st.integers(1, 4)))


@st.composite
def dense_shapes(draw):
    element_type = draw(element_types)
    sizes = draw(st.lists(st.sampled_from([0, 1, 2, 2, 3, 3, 5]), max_size=3))
    padded = [n + draw(st.integers(0, 2)) for n in sizes] if draw(st.booleans()) else []
    layout = Layout(
        draw(st.permutations(range(len(sizes)))),
        padded_dimensions=padded,
        padding_value=draw(st.sampled_from([0, "lowest", "highest"])),
        tiles=draw(st.lists(tiles(), max_size=2)),
        tail_alignment=draw(st.sampled_from([1, 1, 8])),
        element_size_in_bits=draw(st.sampled_from([0, 0, element_type.bits, element_type.bits + 3])),
        memory_space=draw(st.integers(0, 1)),
    )
    return Shape.array(element_type, sizes).with_layout(layout)


@st.composite
def literals(draw):
    """Any bits at all, so NaN payloads and subnormals too."""
    shape = draw(dense_shapes())
    element_type = shape.element_type
    limit = 2 if element_type == "pred" else 2 ** min(element_type.bits, 8)
    generator = np.random.default_rng(draw(st.integers(0, 2**32)))
    data = generator.integers(0, limit, shape.size * element_type.byte_size, np.uint8)
    if element_type.bits >= 8 and element_type != "pred":
        data[generator.random(len(data)) < 0.3] = draw(st.sampled_from([0, 0xFF]))
    return Literal(shape, data.view(element_type.dtype).reshape(shape.dimensions))
