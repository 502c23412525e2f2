"""Writing JUnit XML in which anyone's text stays text."""

import re
from xml.etree import ElementTree

from runner.common.text import printable


def element(
    parent: ElementTree.Element | None, tag: str, text: str | None = None, /, **attributes: object
) -> ElementTree.Element:
    legal = {key: _legal(value) for key, value in attributes.items()}
    made = ElementTree.Element(tag, legal) if parent is None else ElementTree.SubElement(parent, tag, legal)
    made.text = text and _legal(text)
    return made


def document(root: ElementTree.Element) -> str:
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _legal(value: object) -> str:
    """The value as text, with the characters that XML cannot hold replaced."""
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(value))
