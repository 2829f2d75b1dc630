"""Sphinx's settings. `make docs` builds the manual into build/docs, with no use of the network."""

import re
from typing import Any

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.ext import napoleon
from sphinx.writers.html5 import HTML5Translator

import fastlap

project = "fastlap"
version = release = fastlap.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3  # the anchors that GitHub gives, so that a link works in both
smartquotes_action = "D"  # dashes only, as the quotes of Python's strings must stay straight
default_role = "literal"  # the docstrings put code in single backticks
autodoc_typehints = "none"  # the docstrings give the types
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_math_renderer = "mathml"
html_title = "fastlap"
html_show_copyright = False
html_copy_source = False
html_static_path = ["_static"]
html_css_files = ["manual.css"]

PRIME = "\N{PRIME}"


def add_contents(app: Sphinx, name: str, source: list[str]) -> None:
    """Make the sidebar from the tables of index.md, which can then stay plain Markdown."""
    if name != "index":
        return
    for section in source[0].split("\n## ")[1:]:
        caption, _, body = section.partition("\n")
        if linked := re.findall(r"^\| \[([^\]]+)\]\(([\w/]+)\.md\)", body, re.MULTILINE):
            entries = "".join(f"{title} <{page}>\n" for title, page in linked)
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}```\n"


def from_numpydoc(app: Sphinx, what: str, name: str, documented: Any, options: Any, lines: list[str]) -> None:
    """Convert a docstring to reStructuredText.

    Napoleon's own hook would take the start of a property's first line for a type, if a colon follows it.
    """
    settings = napoleon.Config(napoleon_use_ivar=True, napoleon_use_rtype=False)
    lines[:] = [
        *napoleon.NumpyDocstring([as_plain_text(line) for line in lines], settings, what="function").lines(),
        "",
    ]


def as_plain_text(line: str) -> str:
    """In the docstrings' prose, bars are norms and not substitutions, and a shape names no Python object."""
    if line.lstrip().startswith((">>>", "...")):
        return line
    parts = line.split("`")
    for index in range(0, len(parts), 2):
        parts[index] = re.sub(r"(?<=shape )\([^()]*\)", r"`\g<0>`", parts[index].replace("|", r"\|"))
    return "`".join(parts)


def write_mathml(writer: HTML5Translator, node: nodes.Element) -> None:
    """Browsers draw MathML themselves, so the pages need no script from the network to show their formulas."""
    # Left alone, bars would stretch unevenly, primes would sit too high, and "log" would touch its argument.
    tex = re.sub(r"\\[lr]vert\b", r"\\text{|}", node.astext())
    tex = re.sub(r"\\[lr]Vert\b", r"\\text{‖}", tex)
    tex = re.sub("'+", lambda primes: rf"\text{{{PRIME * len(primes[0])}}}", tex).replace("\\log ", "\\log\\, ")
    if isinstance(node, nodes.math_block):
        writer.body.append(f'<div class="formula">{convert(tex, display="block")}</div>')
    else:
        writer.body.append(convert(tex))
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_contents)
    app.connect("autodoc-process-docstring", from_numpydoc)
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
