"""A script that runs HLO text on XLA:CPU. It replaces a file of pickled inputs with the results."""

import pickle
import sys
import time
from pathlib import Path
from typing import Any

_MIN_RUNS, _MAX_RUNS = 3, 200


def _run(text: str, arrays: list[Any], seconds: float, flags: dict[str, Any]) -> tuple[list[Any], list[float], str]:
    import jax
    import numpy as np
    from jax.extend.backend import get_backend
    from jaxlib import _hlo, _jax

    jax.config.update("jax_enable_x64", True)
    program = _jax.mlir.hlo_to_stablehlo(_hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto())
    client, options = get_backend("cpu"), _jax.CompileOptions()
    options.env_option_overrides = list(flags.items())
    executable = client.compile_and_load(program, client.devices()[:1], options)
    inputs = jax.block_until_ready(jax.device_put(arrays))
    results = [np.array(each) for each in executable.execute(inputs)]
    samples: list[float] = []
    while len(samples) < _MIN_RUNS or (len(samples) < _MAX_RUNS and sum(samples) < seconds):
        began = time.perf_counter()
        for each in executable.execute(inputs):
            each.block_until_ready()
        samples.append(time.perf_counter() - began)
    return results, samples, jax.__version__


if __name__ == "__main__":
    exchange = Path(sys.argv[1])
    try:
        exchange.write_bytes(pickle.dumps(_run(*pickle.loads(exchange.read_bytes()))))
    except Exception as error:
        sys.exit(str(error))
