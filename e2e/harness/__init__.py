"""What the end-to-end tests, the demo and the benchmarks share. conftest.py has the fixtures."""
