"""The algebraic simplifier's rules, by family."""
