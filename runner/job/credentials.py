"""Keeping keys out of an agent's settings, which are saved with the job."""

import re
from collections.abc import Iterator
from urllib.parse import parse_qsl, urlsplit

from runner.agents.spec import AgentSpec
from runner.common.errors import InputError

_FIX = "It would be saved with the job. Put it in the provider's variable, such as OPENAI_API_KEY."
_ALWAYS_SECRET = re.compile(
    r"api.?key|(^|auth.?|access.?|api.?)token$|authorization|secret|password", re.IGNORECASE
)
# These are secret when their value is text, and the name is not one of a tokenizer's or a cache's.
_SECRET_TEXT = re.compile(
    r"token$|(access|private|auth|license|subscription).?key|passwd|passphrase|credential|bearer|cookie$"
    r"|(^|[-_.])(pat|pwd|pass|auth|jwt)$",
    re.IGNORECASE,
)
_TOKENIZERS = re.compile(
    r"(^|[^a-z])(bos|eos|eot|pad|unk|sep|cls|mask|stop|start|end|special|think|image).?token$", re.IGNORECASE
)
_KEY_FORMATS = re.compile(r"(sk-|hf_|gh[pousr]_|github_pat_|glpat-|AIza|xai-|gsk_|Bearer )[\w.-]{16,}")
# Such as wandb_key. Many a "key" names a field, so the value has to look like a secret too.
_SOME_KEY = re.compile(r"(?<!cache.)(?<!cache)(?<!idempotency.)key$", re.IGNORECASE)
_URL_WITH_PASSWORD = re.compile(r"[a-z][a-z0-9+]*://[^/:@\s]*:[^/@\s]+@")
_SECRET_QUERY = re.compile(r"key|token|secret|passw|auth|credential|^(sig|signature|code)$", re.IGNORECASE)


def refuse_credential_in_url(address: str | None, flag: str) -> None:
    try:
        url = urlsplit(address or "")
    except ValueError:
        raise InputError(f"{flag} is not a URL. Write one such as http://127.0.0.1:8000/v1.") from None
    query = parse_qsl(url.query, keep_blank_values=True)
    if "@" in url.netloc or any(
        _SECRET_QUERY.search(name) or _KEY_FORMATS.match(value) for name, value in query
    ):
        raise InputError(f"{flag} has a credential in it. {_FIX}")


def refuse_credentials(agent: AgentSpec) -> None:
    refuse_credential_in_url(agent.base_url, "--base-url")
    for name, value in _named_values("", agent.options):
        if _is_credential(name, value):
            raise InputError(f"The agent option {name} looks like a credential. {_FIX}")


def _is_credential(name: str, value: object) -> bool:
    if _ALWAYS_SECRET.search(name):
        return True
    if not isinstance(value, str):
        return False
    if _KEY_FORMATS.fullmatch(value) or _URL_WITH_PASSWORD.match(value):
        return True
    if _SOME_KEY.search(name) and re.fullmatch(r"(?=.*[0-9])\S{12,}", value):
        return True
    return bool(_SECRET_TEXT.search(name) and not _TOKENIZERS.search(name))


def _named_values(name: str, value: object) -> Iterator[tuple[str, object]]:
    """Every value at any depth, with the nearest name above it."""
    yield name, value
    if isinstance(value, dict):
        for inner_name, inner in value.items():
            yield from _named_values(inner_name, inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _named_values(name, inner)
