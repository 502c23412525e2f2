import pytest

from runner.agents.loop import ToolCrashed, ToolError
from runner.common.deadline import Deadline

SOURCE = '''
from __future__ import annotations
import datetime
from typing import Literal

calls = []

async def book(day: datetime.date, price: float | int, seat: Literal["a", "b"] = "a", odd: Unknown = None):
    """Book a seat."""
    calls.append(day)
    return {"next": day + datetime.timedelta(1), "price": price, "nan": float("nan")}

def count(): return len(calls)
def size(document): return len(document)
def leave(): raise SystemExit(3)
value = 5
'''


@pytest.fixture
def tools(project):
    project.file("tools/mine.py", SOURCE)
    entries = [{"name": "book", "file": "tools/mine.py"}, *({"name": n} for n in ("count", "size", "leave"))]
    return {tool.name: tool for tool in project.load(tools=entries).config.tools}


def test_a_signature_becomes_a_schema(tools):
    book = tools["book"].bind()
    assert (book.description, book.parameters["required"]) == ("Book a seat.", ["day", "price"])
    assert book.parameters["properties"]["price"] == {"type": "number"}
    assert book.parameters["properties"]["seat"]["enum"] == ["a", "b"]


def test_calls_convert_both_ways_and_share_one_import(tools):
    result = tools["book"].bind().run({"day": "2024-02-28", "price": 3}, Deadline())
    assert result == {"next": "2024-02-29", "price": 3, "nan": "NaN"}
    assert tools["count"].bind().run({}, Deadline()) == 1


def test_a_wrong_call_is_not_a_crash(tools):
    with pytest.raises(ToolError, match="price") as caught:
        tools["book"].bind().run({"day": "2024-02-28"}, Deadline())
    assert not isinstance(caught.value, ToolCrashed)
    with pytest.raises(ToolCrashed, match="SystemExit"):
        tools["leave"].bind().run({}, Deadline())


def test_the_document_is_hidden_only_when_there_is_one(tools):
    assert "document" in tools["size"].bind().parameters["properties"]
    assert tools["size"].bind("four").parameters["properties"] == {}
    assert tools["size"].bind("four").run({"document": "x"}, Deadline()) == 4


def test_tools_that_do_not_load(project):
    project.file("tools.py", "def twice(): pass")
    project.file("tools/other.py", "def twice(): pass\nvalue = 5")
    project.file("broken.py", "raise RuntimeError('no database')")
    entries = [
        {"name": "twice"},
        {"name": "value", "file": "tools/other.py"},
        {"name": "b", "file": "broken.py"},
    ]
    said = project.refusal(tools=entries)
    assert all(part in said for part in ("tools.py and tools/other.py", "not callable", "no database"))
