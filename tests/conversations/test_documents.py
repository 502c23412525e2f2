from runner.conversations.documents import render


def test_a_table_is_shown_as_markdown():
    document = {"pre_text": ["A.", "B."], "table": {"2023": {"a|b": 0}, "2022": {"c": 2}}, "post_text": "Z."}
    assert (
        render(document)
        == "A. B.\n\n|  | 2023 | 2022 |\n| --- | --- | --- |\n| a\\|b | 0 |  |\n| c |  | 2 |\n\nZ."
    )
