"""Benchmarks of accuracy, speed and fault tolerance. docs/results.md has their commands and results."""
