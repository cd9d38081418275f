"""What the `HloModule` line says of how a module runs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from xlabench.core import ShapeError
from xlabench.core.shape import ShapeIndex
from xlabench.ir.mesh import numbers

Donor = tuple[int, ShapeIndex]
"""A parameter's number, with an index into its tuple."""

_DONOR = re.compile(r"(?:\{([\d,\s]*)\}\s*:\s*)?\((\s*\d+\s*,\s*\{[\d,\s]*)\}")


class Header(NamedTuple):
    replicas: int
    partitions: int
    is_scheduled: bool
    donated: Mapping[Donor, ShapeIndex | None]
    """From `input_output_alias`, each with the place in the result that it becomes, and from `buffer_donor`."""

    @staticmethod
    def parse(fields: Mapping[str, str]) -> Header:
        def count(key: str) -> int:
            text = fields.get(key, "1")
            if not text.isdecimal() or len(text) > 9:
                raise ShapeError(f"{key} needs a number of devices, got {text[:40]}")
            return max(int(text), 1)

        donated: dict[Donor, ShapeIndex | None] = {}
        for key in ("buffer_donor", "input_output_alias"):
            for result, donor in _DONOR.findall(fields.get(key, "")):
                number, *index = numbers(donor)
                donated[number, tuple(index)] = None if key == "buffer_donor" else tuple(numbers(result))
        return Header(count("replica_count"), count("num_partitions"), fields.get("is_scheduled") == "true", donated)


def with_donors(fields: Mapping[str, str], donors: Iterable[Donor]) -> dict[str, str]:
    """A header that gives up just these arrays, and leaves it to XLA which result each becomes."""
    others = {key: text for key, text in fields.items() if key not in ("input_output_alias", "buffer_donor")}
    listed = ", ".join(f"({number}, {{{','.join(map(str, index))}}})" for number, index in sorted(donors))
    return others | {"buffer_donor": f"{{ {listed} }}"} if listed else others
