"""Amazon Bedrock's Converse API."""

from typing import Any

from botocore.exceptions import BotoCoreError
from pydantic_ai.exceptions import UserError
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.providers.bedrock import BedrockProvider

from runner.models.failures import KeyRefused
from runner.models.providers.base import LONGEST_REQUEST, Connection
from runner.models.providers.client import COMMON_SETTINGS, ModelClient, fit_to_claude, settings_from

_SETTINGS = {name: COMMON_SETTINGS[name] for name in ("max_tokens", "temperature", "top_p", "stop")}


def open_bedrock(connection: Connection, name: str) -> ModelClient:
    given: Any = connection.variables.get
    try:
        provider = BedrockProvider(  # type: ignore[call-overload]
            api_key=connection.key,
            base_url=connection.url or None,
            region_name=given("AWS_REGION") or given("AWS_DEFAULT_REGION"),
            profile_name=given("AWS_PROFILE"),
            aws_access_key_id=given("AWS_ACCESS_KEY_ID"),
            aws_secret_access_key=given("AWS_SECRET_ACCESS_KEY"),
            aws_session_token=given("AWS_SESSION_TOKEN"),
            aws_read_timeout=LONGEST_REQUEST,
            aws_connect_timeout=10,
        )
    except (UserError, BotoCoreError) as error:
        raise KeyRefused(
            f"AWS is not set up. Set AWS_REGION, and credentials or AWS_PROFILE. {error}"
        ) from None
    # The retries are ours, and the library has no setting that turns boto3's off.
    provider.client.meta.events.unregister(
        "needs-retry.bedrock-runtime", unique_id="retry-config-bedrock-runtime"
    )
    model = BedrockConverseModel(name, provider=provider)
    options = fit_to_claude(connection.options, model.profile) if "claude" in name else connection.options
    settings = settings_from(options, _SETTINGS, "bedrock_additional_model_requests_fields")
    return ModelClient(model, settings | {"cache": connection.prompt_caching})
