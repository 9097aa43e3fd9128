"""Benchmarks of wavelocus and of peer libraries. Run ``python -m benchmarks [name ...]``.

A benchmark is a module here with a function ``run_benchmark()`` that yields instances of ``harness.Row``.
"""
