"""Servers, fixtures and helpers that the tests and the benchmarks share. The wheel does not include this package."""
