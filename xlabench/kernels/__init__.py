"""What the backends share: each instruction as loops over scalars, and the launch and buffer plan."""
