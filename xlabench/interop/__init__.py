"""jax and jaxlib, which are optional. Only text and arrays cross this boundary.

`tracing` and `primitive` import jax, so import them after `require_jax`.
"""
