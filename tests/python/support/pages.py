"""Reads the blocks and the tables of a page of the docs."""

import re


def blocks_of(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def rows_under(page, heading):
    """The cells of each row of the first table after a heading."""
    after = re.split(rf"^#+ {re.escape(heading)}\n", page.read_text(), flags=re.M)[1]
    lines = re.search(r"(^\|.*\n)+", after, re.M)[0].splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]


def code_in(cell):
    return re.findall(r"`([^`]+)`", cell)


def first_cells(page, heading):
    """The names in the first column of that table."""
    return [name for row in rows_under(page, heading) for name in code_in(row[0])]
