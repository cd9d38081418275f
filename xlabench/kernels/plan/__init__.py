"""The launch and buffer plan."""
