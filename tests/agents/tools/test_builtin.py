import pytest

from runner.agents.tools.builtin import TOOLS, lookup

ROWS = [
    ["", "year ended 2023", "2022"],
    ["net sales", "$ 1,200", "-913 ( 913 )"],
    ["margin", "5% ( 5 % )", "n/a"],
]


@pytest.mark.parametrize(
    ("description", "value"),
    [
        ("2023 NET SALES", 1200),
        ("net sales in 2022", -913),
        ("margin", 0.05),
        ("sales", 1200),
        ("zebra", None),
        ("", None),
    ],
)
def test_lookup(description, value):
    assert lookup({"table": ROWS}, description) == value


def test_the_other_built_in_tools():
    assert [TOOLS[name]("1,000", 8) for name in TOOLS if name != "lookup"] == [1008, 992, 8000, 125, "yes"]
    with pytest.raises(ValueError, match="no document"):
        lookup(None, "sales")
