"""Compares warm reads of this build with those of the last release, which it builds once."""

from comparison import compare
from harness.process import run_main
from systems import OURS, RELEASED

if __name__ == "__main__":
    run_main(lambda: compare(OURS, RELEASED, "release"))
