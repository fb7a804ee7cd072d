"""Matching blocks to the instructions of CPUs and GPUs."""
