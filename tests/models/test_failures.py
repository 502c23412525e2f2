"""Whose fault each failure is. The bodies follow the vendors' SDKs, docs and public bug reports."""

import json
import time
from email.utils import formatdate

import pytest

from runner.models.backoff import Backoff, read_failure, retry_after
from runner.models.downtime import Downtime
from runner.models.failures import (
    BadRequest,
    ContentRefused,
    ContextFull,
    KeyRefused,
    ProviderDown,
    Unreachable,
    classify_failure,
    error_in,
)

FULL_CONTEXT = {
    "window-exceeds": "invalid params, context window exceeds limit (2013)",
    "token-count": "prompt token count of 140000 exceeds the limit of 128000",
    "cannot-exceed": "too many tokens: total number of tokens in the prompt cannot exceed 4081",
    "does-not-fit": "The conversation does not fit in the model's context",
    "openai": "This model's maximum context length is 8192 tokens. However, your messages resulted in 9000",
    "responses": "Your input exceeds the context window of this model. Please adjust your input",
    "anthropic": "prompt is too long: 300000 tokens > 200000 maximum",
    "anthropic-reply": "input length and `max_tokens` exceed context limit: 190000 + 21333 > 200000",
    "gemini": "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
    "bedrock": "Input is too long for requested model.",
    "groq": "Please reduce the length of the messages or completion.",
    "vllm-negative": "max_tokens must be at least 1, got -300.",
    "vllm-passed": "You passed 4097 input tokens. However, the model's context length is only 4096 tokens",
    "vllm-decoder": "The decoder prompt (length 5000) is longer than the maximum model length of 4096.",
    "sglang": "The input (5000 tokens) is longer than the model's context length (4096 tokens).",
    "sglang-allowed": "Input length (5000 tokens) exceeds the maximum allowed length (4090 tokens).",
    "tgi": "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096.",
    "llama.cpp": "the request exceeds the available context size, try increasing it",
    "llama.cpp-slot": "Context size has been exceeded.",
    "lm-studio": "The number of tokens to keep from the initial prompt is greater than the context length",
    "ollama": "prompt too long; exceeded max context length by 12 tokens",
    "xai": "This model's maximum prompt length is 131072 but the request contains 140000 tokens.",
    "moonshot": "Invalid request: Your request exceeded model token limit: 131072",
    "qwen": "Range of input length should be [1, 30720]",
}
PER_DAY = [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"}]}]
PER_MINUTE = [{"violations": [{"quotaId": "GenerateRequestsPerMinutePerProjectPerModel-FreeTier"}]}]
QUOTA = "You exceeded your current quota, please check your plan and billing details."
OTHERS = [
    (400, "Unknown parameter: 'moderation'", {}, BadRequest),
    (400, "max_tokens=99999 cannot be greater than max_model_len=8192", {}, BadRequest),
    (429, "You are out of credits", {}, KeyRefused),
    (400, "The response was filtered", {"code": "content_filter"}, ContentRefused),
    (400, "Your prompt was flagged as potentially violating our usage policy.", {}, ContentRefused),
    (400, "Output blocked by content filtering policy", {}, ContentRefused),
    (400, "Content Exists Risk", {}, ContentRefused),
    (400, "Gemini blocked the request: PROHIBITED_CONTENT", {}, ContentRefused),
    (403, "m requires moderation", {"metadata": {"flagged_input": "my credit balance"}}, ContentRefused),
    (403, "Key limit exceeded", {}, KeyRefused),
    (402, "Insufficient Balance", {}, KeyRefused),
    (400, "API key not valid.", {"details": [{"reason": "API_KEY_INVALID"}]}, KeyRefused),
    (400, "You have reached your specified workspace API usage limits.", {}, KeyRefused),
    (429, QUOTA, {"code": "insufficient_quota"}, KeyRefused),
    (429, QUOTA, {"details": PER_DAY}, KeyRefused),
    (429, "Limit reached", {"code": "project_spend_limit_exceeded"}, KeyRefused),
    (429, "Limit reached", {"details": {"error_code": "enforced_spend_limit_reached"}}, KeyRefused),
    (429, "Your project has exceeded its monthly spending cap.", {}, KeyRefused),
    (429, "Budget has been exceeded! Current cost: 11, Max budget: 10", {}, KeyRefused),
    (429, QUOTA, {"details": PER_MINUTE}, ProviderDown),
    (429, "Rate limit reached. Visit https://platform.openai.com/account/billing.", {}, ProviderDown),
    (429, "This would exceed your rate limit. Reduce the length of the messages", {}, ProviderDown),
    (529, "Overloaded", {"type": "overloaded_error"}, ProviderDown),
    (500, "The content filter is unavailable", {}, ProviderDown),
    (400, "max_tokens must be at least 1, got 0.", {}, BadRequest),
    (400, "max_tokens is too large: 99999. This model supports at most 16384", {}, BadRequest),
    (404, "The model `text-moderation` does not exist", {}, BadRequest),
    (400, "Provider returned error", {"metadata": {"raw": "prompt is too long"}}, ContextFull),
    (200, "upstream is rate limited", {"code": 429}, ProviderDown),
    (200, "No such model", {"type": "invalid_request_error"}, BadRequest),
    (200, "Something broke", {}, ProviderDown),
    (200, "Out of money", {"code": 402}, KeyRefused),
    (200, "Your input was flagged", {"code": 403}, ContentRefused),
]


@pytest.mark.parametrize("server", FULL_CONTEXT)
def test_a_full_context_in_any_words_and_shape(server):
    said = FULL_CONTEXT[server]
    shapes = [
        {"error": {"message": said}},
        {"error": said},
        [{"error": {"message": said}}],
        {"object": "error", "message": said},
        {"choices": [{"finish_reason": "error", "error": {"message": said}}]},
    ]
    for status in (200, 400, 422, 500):
        for shape in shapes:
            failure = classify_failure(status, json.dumps(shape), "host")
            assert type(failure) is ContextFull and said in str(failure)


@pytest.mark.parametrize(("status", "said", "fields", "kind"), OTHERS)
def test_each_failure_has_its_owner_and_keeps_its_message(status, said, fields, kind):
    failure = classify_failure(status, json.dumps({"error": {"message": said, **fields}}), "host")
    assert type(failure) is kind and said in str(failure)


def test_what_a_model_says_is_never_read_as_an_error():
    choice = {"message": {"content": "prompt is too long"}, "finish_reason": "stop"}
    assert error_in(json.dumps({"choices": [choice], "error": None})) is None
    aborted = json.dumps({"choices": [{**choice, "finish_reason": "abort"}]})
    assert type(classify_failure(200, aborted, "host")) is ProviderDown


def test_retry_after_in_each_form():
    date = lambda seconds: formatdate(seconds, usegmt=True)  # noqa: E731
    assert retry_after({"retry-after": "2.5"}, "") == 2.5
    assert retry_after({"retry-after": "1", "retry-after-ms": "250"}, "") == 0.25
    assert retry_after({"retry-after": date(1006), "date": date(1000)}, "") == 6
    assert 50 < retry_after({"retry-after": date(time.time() + 100)}, "") <= 100
    assert retry_after({}, '{"retryDelay": "14s"}') == 14
    for useless in ("", "-1", "soon", "nan", date(0), "Mon, 01 Jan 99999 00:00:00 GMT"):
        assert retry_after({"retry-after": useless}, "") == 0


def test_the_pause_is_the_longer_of_ours_and_the_servers():
    def down(pause):
        return read_failure(503, {"retry-after": str(pause)}, "", "host")

    backoff = Backoff((4, 4), reconnects=0)
    assert backoff.pause_after(Unreachable()) is None
    assert backoff.pause_after(down(3600)) is None
    assert 3 <= backoff.pause_after(down(0)) <= 5
    assert backoff.pause_after(down(200)) == 200
    assert backoff.pause_after(down(0)) is None


def test_downtime_counts_overlaps_once_and_blames_above_half():
    downtime = Downtime(100)
    for span in [(20, 30), (0, 10), (5, 50)]:
        downtime.add(*span, "overloaded")
    assert downtime.seconds == 50
    assert downtime.outage() is None
    downtime.add(70, 71, "silent")
    assert downtime.outage().endswith("51 of the 100 seconds allowed: silent")
