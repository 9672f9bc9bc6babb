"""View selection: the per-tick loops, their policies, and the coverage constraint."""
