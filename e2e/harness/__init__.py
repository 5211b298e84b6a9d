"""Helpers for the end-to-end tests, the demo and the benchmarks.

The fixtures are in conftest.py.
"""
