import pytest

from runner.agents.spec import AgentSpec
from runner.common.errors import InputError
from runner.job.credentials import refuse_credentials

NAMES = [
    "hf_token",
    "github_token",
    "HF_TOKEN",
    "slackToken",
    "aws_access_key_id",
    "private_key",
    "x-api-key",
    "gh_pat",
    "Helicone-Auth",
]


@pytest.mark.parametrize(
    "agent",
    [
        *({"options": {name: "hunter22"}} for name in NAMES),
        {"options": {"headers": [{"x-gitlab-token": "hunter22"}]}},
        {"options": {"anything": "sk-hunter22hunter22hunter22"}},
        {"options": {"wandb_key": "hunter22hunter22"}},
        {"options": {"database": "postgres://me:hunter22@host/db"}},
        {"base_url": "http://host/v1?sig=hunter22"},
        {"base_url": "http://host/v1?a=1&api-key=hunter22"},
    ],
    ids=str,
)
def test_a_credential_is_refused_and_not_repeated(agent):
    with pytest.raises(InputError, match="credential") as refusal:
        refuse_credentials(AgentSpec(**agent))
    assert "hunter22" not in str(refusal.value)


def test_options_about_tokens_and_caches_are_no_credentials():
    options = {"max_tokens": 9, "eos_token": "</s>", "return_token_ids": True, "prompt_cache_key": "run-1"}
    options |= {"answer_key": "final_answer_text", "cache_key": "nightly-2026-12-28"}
    refuse_credentials(AgentSpec(options=options, base_url="http://host/v1?api-version=preview"))
