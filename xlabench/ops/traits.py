"""What other layers may ask about an opcode, in place of keeping a list of opcodes."""

import enum
import functools


class Trait(enum.IntFlag):
    """`op.has(A | B)` is true of an op with either. The opcodes named here are examples."""

    NONE = 0

    @functools.cache  # Questions about every instruction spell out unions, which `enum` is slow to make.
    def __or__(self, other: int) -> "Trait":
        return Trait(int(self) | int(other))

    # How its operands map to its result.
    ELEMENTWISE = enum.auto()
    """Each result element depends only on the operands' elements at the same index."""
    MOVES_DATA = enum.auto()
    """Its result holds its `data_operands`' elements unchanged."""
    VIEW = enum.auto()
    """Its result is its one operand's elements at places that are known when compiling: transpose, slice."""
    READS_PART = enum.auto()
    """It reads only as much of its first operand as it gives: slice, gather."""
    UPDATES = enum.auto()
    """It gives back its first operands with a part changed by its `updates`, which can be done in place."""
    SCATTERS = enum.auto()
    """It loops over an operand and combines each element into a place that the data chooses."""
    REDUCTION = enum.auto()
    """Each result element folds many of an operand's with a reducer: reduce, reduce-window."""
    CONTRACTION = enum.auto()
    """A sum of products that has a matrix-product kernel: dot, convolution."""
    SORTS = enum.auto()
    KEEPS_DIMENSIONS = enum.auto()
    """Each dimension of its operands is the same dimension of its result, perhaps of another size: pad."""
    ZIPS = enum.auto()
    """Though not elementwise, it takes any number of arrays of one size and walks them together: sort."""
    ANY_SIZE = enum.auto()
    """Its NumPy rule works as it is on an array that is smaller than its dynamic dimensions' bounds."""

    # Its arithmetic.
    COMMUTATIVE = enum.auto()
    ASSOCIATIVE = enum.auto()
    """But for rounding."""
    TRANSCENDENTAL = enum.auto()
    DIVIDES = enum.auto()
    """Its second operand is a divisor."""
    SINGULAR_AT_ZERO = enum.auto()
    """At zero it has a pole or leaves its domain: of its divisor if it `DIVIDES`, and else of its first operand."""
    DEFINED_EVERYWHERE = enum.auto()
    """Though `TRANSCENDENTAL`, it gives no NaN for a finite operand: tanh."""
    PICKS_OPERAND = enum.auto()
    """Each result element is one of the operands' at that index, chosen by their values: maximum."""
    CHANGES_TYPE = enum.auto()
    """A result type that differs from its operands' is its meaning, and no implicit rounding: convert, dot."""
    FIXED_TYPES = enum.auto()
    """Its types are its purpose or are set from outside, so no pass computes it in others: convert, parameter."""
    READS_BITS = enum.auto()
    """Its result depends on how its operand's type is encoded."""

    # Its buffers.
    GIVEN = enum.auto()
    """Its value is in memory before its computation starts: parameter, constant."""
    GENERATED = enum.auto()
    """It is as cheap to make again, in any layout, as to copy: broadcast, iota, constant."""
    FREE_WHEN_FUSED = enum.auto()
    """Inside a kernel it only changes which element is read, and memory is still read in order."""
    FORWARDS = enum.auto()
    """Its result is its operands' buffers: it does no work at run time."""
    STRUCTURAL = enum.auto()
    """Its result is made of its operands' arrays as they are, and `Op.forwarded` says which: tuple, opt-barrier."""
    PASSES_THROUGH = enum.auto()
    """Its result is its first operand: opt-barrier."""

    # Its computations.
    CONTROL_FLOW = enum.auto()
    """Its computations' instructions run as kernels of their own: call, while, conditional."""
    CALLS = enum.auto()
    """Its result is that of its one computation on its operands: call, fusion."""
    APPLIES_SCALARS = enum.auto()
    """Its computations work on single elements, and so belong to the instruction: a reducer, a comparator."""

    # Its effects.
    SIDE_EFFECT = enum.auto()
    """It may not be dropped, merged, folded or reordered."""
    COLLECTIVE = enum.auto()
    """The devices of a group exchange data in it. An asynchronous one has this on its start."""
    TRANSFERS = enum.auto()
    """It passes a value to or from the host or one other device: infeed, send."""
    ASYNCHRONOUS = enum.auto()
    """The start, update or done of an op that runs beside others."""
    CONTINUES = enum.auto()
    """It carries on or ends what another instruction began, and does no work of its own: async-done, recv-done."""
