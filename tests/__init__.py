"""A regular package, or a `tests` that IPython 7 puts on the path would hide this one."""
