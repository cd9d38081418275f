"""What runs in the worker process.

It is imported there as a package of its own, and imports nothing of xlabench, and jax only to run a program. So it
starts in a fraction of the time, which an abort of XLA costs again. The parent may import `messages`, `devices` and
`traces` without jaxlib.
"""
