"""Families of operators. Each gives a plain program, its reference and its peers."""
