"""XLA's own printer. As a script, it turns standard input of the form that its argument names into HLO text."""

import sys
from typing import Any


def whole_text(module: Any) -> str:
    """The text of one of jaxlib's modules, with no constant left out."""
    from jaxlib import _hlo

    options = _hlo.HloPrintOptions()
    options.print_large_constants = True
    return str(module.to_string(options))


def _read(form: str, data: bytes) -> Any:
    from jaxlib import _hlo, _jax

    if form == "HloModuleProto":
        return _hlo.HloModule.from_serialized_hlo_module_proto(data)
    return _jax.mlir.mlir_module_to_xla_computation(data, use_tuple_args=False, return_tuple=False).as_hlo_module()


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(whole_text(_read(sys.argv[1], sys.stdin.buffer.read())).encode())
    except Exception as error:
        sys.exit(str(error))
