"""Whole models and custom ops for torch."""
