import pytest

from runner.models.prices import has_price, priced
from runner.records.trial import Usage


def test_prices_come_from_the_table_unless_given():
    tokens = Usage(input_tokens=10_000, output_tokens=1000, cached_tokens=4000, cache_write_tokens=2000)
    model = "anthropic/claude-sonnet-4-6"
    expected = (4000 * 3 + 4000 * 0.3 + 2000 * 3.75 + 1000 * 15) / 1e6
    assert priced(tokens, model, None).cost_usd == pytest.approx(expected)
    assert priced(tokens, model, (6, 30, 0.6)).cost_usd == pytest.approx(2 * expected)


@pytest.mark.parametrize("model", ["openai/my-fine-tune", "nobody/nothing", "ollama/llama3", "bare", None])
def test_an_unknown_price_is_not_free(model):
    assert not has_price(model, None)
    assert has_price(model, (0, 0))
