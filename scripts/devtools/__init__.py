"""Generators, benchmarks and long checks. The tests use the generators too."""
