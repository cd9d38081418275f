"""The functions of `xlabench.hlo`, in families."""
