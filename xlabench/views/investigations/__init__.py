"""The inline views of the investigations' results. Each file registers its types."""

from xlabench.views.investigations import against_xla, blame, dump, nans, precision, sweep  # noqa: F401
