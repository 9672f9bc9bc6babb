"""Speed benchmarks of the runtime and the commands, with their baselines and accuracy."""
