"""Compares warm reads through a scratch layer with those of a read-only mount."""

from comparison import compare
from harness.process import run_main
from systems import OURS, SCRATCH

if __name__ == "__main__":
    run_main(lambda: compare(SCRATCH, OURS, "scratch"))
