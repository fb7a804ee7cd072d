"""Whole models: from linalg on tensors to distinct kernels, and the calls of them."""
