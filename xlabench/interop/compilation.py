"""A program that XLA has compiled, in the worker."""

import hashlib
import pickle
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, Literal

from xlabench.core import did_you_mean
from xlabench.interop.conversion import require_jax
from xlabench.interop.export import portable_text, ports
from xlabench.interop.pass_log import last_begun, passes_in
from xlabench.interop.protos import flag_names, module_proto_in
from xlabench.interop.server.messages import Compiled, CompileRequest, Flag, Partitioned
from xlabench.interop.worker import TIMEOUT_SECONDS, WORKER, Folder, Reply, XlaError
from xlabench.ir import Module

DISABLED = "xla_disable_hlo_passes"
PROPAGATORS = ("shardy-xla", "sharding-propagation")
PARTITIONER = "spmd-partitioning"

_AFTER_PARTITIONING = ("HLO passes through layout assignment", "HLO passes after layout assignment")
_EVERY_STEP: dict[str, Flag] = {"xla_dump_hlo_pass_re": ".*", "xla_dump_large_constants": True}
_CODE: dict[str, Flag] = {"xla_dump_emitter_re": "llvm|ptx"}


def program_of(
    module: Module,
    platform: Literal["cpu", "cuda"] = "cpu",
    target_config: str | None = None,
    *,
    replicas: int = 1,
    partitions: int = 1,
    donate: Iterable[int] = (),
    off: Iterable[str] = (),
    flags: Mapping[str, Flag] | None = None,
    callbacks: int = 0,
) -> CompileRequest:
    flags = dict(flags or {})
    off = {*off, *filter(None, str(flags.pop(DISABLED, "")).split(","))}
    if off := off | set((*PROPAGATORS, PARTITIONER) if module.is_partitioned else ()):
        flags[DISABLED] = ",".join(sorted(off))
    parameters, results = ports(module, donate)
    return CompileRequest(
        text=portable_text(module),
        parameters=parameters,
        results=results,
        platform=platform,
        target_config=target_config,
        replicas=replicas,
        partitions=partitions,
        flags=dict(sorted(flags.items())),
        callbacks=callbacks,
    )


def key_of(program: CompileRequest) -> str:
    return hashlib.sha256(pickle.dumps(sorted(program.items()))).hexdigest()


def _with_flags(program: CompileRequest, flags: Mapping[str, Flag]) -> CompileRequest:
    return {**program, "flags": {**program["flags"], **flags}}


def _compile(program: CompileRequest, key: str | None, flags: Mapping[str, Flag], timeout: float) -> Reply:
    require_jax("XLA")
    try:
        return WORKER.call("compiler.compile", _with_flags(program, flags), key, timeout=timeout)
    except XlaError as error:
        if unknown := re.search(r"No such compile option: '(.*)'", str(error)):
            raise XlaError(f"XLA has no flag {unknown[1]!r}{did_you_mean(unknown[1], flag_names())}") from None
        where = f" in the pass {name}" if (name := last_begun(error.log)) else ""
        raise XlaError(f"XLA cannot compile this module{where}: {str(error)[:2000]}", error.log) from None


class XlaCompilation:
    """XLA's result, with a dump of its buffer assignment. After a restart, the worker compiles it again."""

    def __init__(self, program: CompileRequest, timeout: float = TIMEOUT_SECONDS) -> None:
        self.program, self.timeout = program, timeout
        self._key = None if program["target_config"] else key_of(program)
        self.folder = Folder(WORKER.folder)
        reply = _compile(program, self._key, _dumping_to(self.folder), timeout)
        if "xla_dump_to" in program["flags"]:  # The user's own dump, as their flags describe it.
            _compile(program, None, {}, timeout)
        self.compiled: Compiled = reply.result
        off = str(program["flags"].get(DISABLED, "")).split(",")  # Newer versions log those too.
        self.passes = tuple(each for each in passes_in(reply.log) if each.name not in off)

    @cached_property
    def full_dump(self) -> Folder:
        """With each step and the generated code. It is a second compile, so that the first is quick."""
        folder = Folder(WORKER.folder)
        _compile(self.program, None, _dumping_to(folder) | _EVERY_STEP | _CODE, self.timeout)
        return folder

    def call(self, function: str, *arguments: Any, answer: Callable[..., Any] | None = None) -> Any:
        """One of `server.runtime`'s."""
        while True:
            try:
                reply = WORKER.call(f"runtime.{function}", self._key, *arguments, timeout=self.timeout, answer=answer)
                return reply.result
            except XlaError as error:
                if str(error) != repr(self._key):
                    raise XlaError(f"XLA cannot run this module: {str(error)[:2000]}") from None
            _compile(self.program, self._key, {}, self.timeout)


def _dumping_to(folder: Folder) -> dict[str, Flag]:
    """Whatever else the user's own XLA_FLAGS ask of a dump."""
    return {"xla_dump_to": str(folder.path), "xla_dump_hlo_as_text": True, "xla_dump_hlo_module_re": ".*"}


def module_after(program: CompileRequest, *passes: str) -> Partitioned:
    """The module right after the last of some passes of XLA's partitioning pipeline that changed it."""
    folder = Folder(WORKER.folder)
    flags = _dumping_to(folder) | {"xla_dump_hlo_as_text": False, "xla_dump_hlo_as_proto": True}
    flags |= {"xla_dump_hlo_pass_re": "|".join(passes), DISABLED: ",".join(_AFTER_PARTITIONING)}
    failure, stopped_in = f"{' and '.join(passes)} did not run", None
    try:
        WORKER.call("compiler.run_passes", _with_flags(program, flags))
    except XlaError as error:
        failure, stopped_in = str(error)[:2000], last_begun(error.log)
    paths = sorted(path for name in passes for path in folder.path.glob(f"*.after_{name}.*.hlo.pb"))
    if not paths or stopped_in in passes:
        raise XlaError(f"XLA cannot partition this module: {failure}")
    result: Partitioned = WORKER.call("text.from_partitioned_proto", module_proto_in(paths[-1].read_bytes())).result
    return result
