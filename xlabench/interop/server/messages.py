"""What the parent and the worker tell each other of a program."""

from typing import Literal, TypedDict

Flag = bool | int | float | str


class Port(TypedDict, total=False):
    """An array among the parameters or the results."""

    layout: tuple[int, ...]
    """Minor to major, where it is not row-major."""
    memory_kind: str
    is_donor: bool
    aliases: int
    """The result that takes its place."""
    is_sharded: bool
    """If not, XLA chooses its sharding."""


class CompileRequest(TypedDict):
    """All that decides what XLA makes."""

    text: str
    parameters: list[Port]
    results: list[Port]
    platform: Literal["cpu", "cuda"]
    target_config: str | None
    """A GPU's description. None stands for this machine's own devices."""
    replicas: int
    partitions: int
    flags: dict[str, Flag]
    callbacks: int
    """How many functions of the host it calls."""


class Partitioned(TypedDict):
    """A module for one device, with the shardings that its text may leave out."""

    text: str
    parameter_shardings: list[str]
    result_shardings: list[str]


class Compiled(Partitioned):
    temp_bytes: int
