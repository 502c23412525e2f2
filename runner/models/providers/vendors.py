"""The table of providers. It imports none of their SDKs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Vendor:
    """What stands before the slash in `-m`."""

    # The function, in this package, that makes its `ModelClient` from a connection and a model's name.
    opener: str
    # The first that is set gives the key.
    key_variables: tuple[str, ...]
    url_variable: str
    default_url: str = ""
    needs_key: bool = True
    needs_url: bool = True
    other_variables: tuple[str, ...] = ()
    # Its name in genai-prices, where that differs.
    priced_as: str | None = None
    # The extra of this package that installs its SDK, and a module of that SDK.
    extra: tuple[str, str] | None = None
    # What its users are warned of before a run.
    notices: tuple[str, ...] = ()

    @property
    def variables(self) -> tuple[str, ...]:
        return (*self.key_variables, self.url_variable, *self.other_variables)


_OPENAI = ("OPENAI_API_KEY",), "OPENAI_BASE_URL", "https://api.openai.com/v1"
VENDORS = {
    "anthropic": Vendor(
        "anthropic_api:open_anthropic",
        ("ANTHROPIC_API_KEY",),
        "ANTHROPIC_BASE_URL",
        "https://api.anthropic.com",
        other_variables=("ANTHROPIC_AUTH_TOKEN",),
    ),
    "openai": Vendor("openai_api:open_openai", *_OPENAI),
    "openai-responses": Vendor("openai_api:open_responses", *_OPENAI, priced_as="openai"),
    "google": Vendor(
        "google_api:open_google",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL",
        "https://generativelanguage.googleapis.com",
        extra=("google", "google.genai"),
    ),
    "openrouter": Vendor(
        "openai_api:open_openrouter",
        ("OPENROUTER_API_KEY",),
        "OPENROUTER_BASE_URL",
        "https://openrouter.ai/api/v1",
    ),
    "deepseek": Vendor(
        "openai_api:open_deepseek", ("DEEPSEEK_API_KEY",), "DEEPSEEK_BASE_URL", "https://api.deepseek.com"
    ),
    "azure": Vendor("openai_api:open_azure", ("AZURE_OPENAI_API_KEY",), "AZURE_OPENAI_ENDPOINT"),
    "bedrock": Vendor(
        "bedrock_api:open_bedrock",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        needs_key=False,
        needs_url=False,
        other_variables=(
            "AWS_REGION",
            "AWS_DEFAULT_REGION",
            "AWS_PROFILE",
            "AWS_ACCESS_KEY_ID",
            "AWS_SECRET_ACCESS_KEY",
            "AWS_SESSION_TOKEN",
        ),
        priced_as="aws",
        extra=("bedrock", "boto3"),
    ),
    "vllm": Vendor(
        "openai_api:open_local", ("VLLM_API_KEY",), "VLLM_BASE_URL", "http://localhost:8000", needs_key=False
    ),
    "ollama": Vendor(
        "openai_api:open_local",
        (),
        "OLLAMA_BASE_URL",
        "http://localhost:11434",
        needs_key=False,
        notices=(
            "Ollama cuts a prompt that is longer than its context window, without an error, so the model may "
            "lose its task. Start the server with an OLLAMA_CONTEXT_LENGTH that holds a whole conversation.",
        ),
    ),
}
