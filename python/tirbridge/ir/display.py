"""Shows source text to a person."""

import sys

from pygments import highlight
from pygments.formatters import HtmlFormatter, TerminalFormatter
from pygments.lexers import get_lexer_by_name


def show(text: str, language: str = "python") -> None:
    """Print `text`, highlighted in a notebook or a terminal, and plain anywhere else."""
    ipython, lexer = sys.modules.get("IPython"), get_lexer_by_name(language)
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        html = highlight(text, lexer, HtmlFormatter(noclasses=True, nobackground=True))
        ipython.display.display({"text/html": html, "text/plain": text}, raw=True)
    elif sys.stdout.isatty():
        sys.stdout.write(highlight(text, lexer, TerminalFormatter()))
    else:
        sys.stdout.write(text)
