"""Which of Harbor's agents a spec names, whether it can work as asked, and making one."""

import hashlib
import importlib.metadata
import inspect
import logging
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from harbor.agents.factory import AgentFactory
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.models.task.config import MCPServerConfig
from harbor.models.trial.config import AgentConfig

from runner.agents.spec import AgentSpec
from runner.bundle.task import Task
from runner.bundle.templates import resolve_headers
from runner.common.errors import InputError
from runner.common.masking import SECRET_NAME, SHORTEST_KEY
from runner.integrations.harbor.metering import GATEWAY_PROVIDERS, GatewayMeter, ReportMeter


class AgentDefinition:
    """The class that a spec names, and its meter. Raises InputError for a spec that cannot work."""

    def __init__(self, spec: AgentSpec) -> None:
        self.spec = spec
        if spec.argument == "oracle":
            raise InputError("Harbor's oracle needs Harbor's own trial. Use -a oracle.")
        try:
            self.cls = AgentFactory.get_agent_class_from_config(AgentConfig(name=spec.argument))
        except ValueError:
            names = ", ".join(name for name in AgentFactory.registered_names() if name != "oracle")
            raise InputError(f"Harbor has no agent {spec.argument!r}. It has: {names}.") from None
        # Whether a program in the sandbox calls the model.
        self.is_installed = issubclass(self.cls, BaseInstalledAgent)
        self.is_harbors_own = self.cls.__module__.startswith("harbor.")
        self.meter = self._choose_meter()
        self._check_options()

    def _choose_meter(self) -> GatewayMeter | ReportMeter:
        provider, _, name = (self.spec.model or "").partition("/")
        takes_base_url = self.cls.MODEL_CONNECTION and self.cls.capabilities.base_url
        if takes_base_url and name and provider in GATEWAY_PROVIDERS:
            meter = GatewayMeter(self.spec, in_sandbox=self.is_installed)
            settings = meter.settings()
            with suppress(ValueError):
                # Some options, such as a native configuration file, make an agent deaf to a base URL.
                self.cls.resolve_model_connection_for_execution(
                    settings["model_name"],
                    lambda *names: None,
                    explicit_env=settings["env"],
                    base_url=settings["base_url"],
                    kwargs=dict(self.spec.options),
                )
                return meter
        return ReportMeter(self.spec, in_sandbox=self.is_installed)

    @property
    def needs_key_inside(self) -> bool:
        return self.is_installed and bool(self.spec.model) and isinstance(self.meter, ReportMeter)

    def _check_options(self) -> None:
        spec, label = self.spec, self.spec.label
        if self.needs_key_inside and host_keys() and not spec.allow_key_in_sandbox:
            raise InputError(
                f"{label} cannot be sent through the gateway, so it needs your real key inside the sandbox, "
                "where the task's programs and the model could read it. "
                "To agree, pass --allow-key-in-sandbox."
            )
        if isinstance(self.meter, ReportMeter) and spec.max_turns:
            raise InputError(
                f"{label} does not use the gateway, so --max-turns cannot hold. Use its own --ak."
            )
        if self.needs_key_inside and spec.max_trial_cost:
            raise InputError(f"{label} reports its cost only at the end, so --max-trial-cost cannot hold.")
        if spec.resume_trajectory and not self.cls.capabilities.resume:
            raise InputError(f"{spec.name} cannot resume a conversation. Leave out --resume-trajectory.")
        if spec.compact:
            raise InputError(f"--compact is for the built-in loop, not {spec.name}. Leave it out.")

    def check(self, task: Task) -> None:
        able, environment, name = self.cls.capabilities, task.environment, self.spec.name
        lacking = {
            "MCP servers": environment.mcp_servers and not able.mcp_servers,
            "MCP headers": any(one.headers for one in environment.mcp_servers) and not able.mcp_http_headers,
            "skills": environment.skills_dir and not able.skills,
        }
        if what := next((what for what, lacks in lacking.items() if lacks), None):
            raise InputError(
                f"{task.path / 'task.toml'} has {what}, which {name} cannot use. Use another agent."
            )
        if self.needs_key_inside and any(step.agent.network.mode == "no-network" for step in task.steps):
            raise InputError(
                f"{task.path / 'task.toml'} gives the agent no network, and {self.spec.label} must reach its "
                "model from inside the sandbox. Allow the provider's host there, or use another agent."
            )

    def try_options(self) -> None:
        """Raise InputError for options that the agent's class refuses."""
        with tempfile.TemporaryDirectory() as folder:
            self._make(Path(folder), {})

    def make(
        self, task: Task, logs: Path, variables: Mapping[str, str], logger: logging.Logger, **options: Any
    ) -> Any:
        """A new `BaseAgent` for the task. `variables` fill the templates in its MCP servers' headers."""
        servers = [
            MCPServerConfig(**one.model_dump(exclude={"headers"})).model_copy(
                update={"headers": resolve_headers(one.headers, variables)}
            )
            for one in task.environment.mcp_servers
        ]
        given = {"mcp_servers": servers, "skills_dir": task.environment.skills_dir}
        logs.mkdir(parents=True, exist_ok=True)
        return self._make(logs, options, logger=logger, **{name: one for name, one in given.items() if one})

    def _make(self, logs: Path, options: Mapping[str, Any], **arguments: Any) -> Any:
        try:
            config = AgentConfig(
                name=self.spec.argument, kwargs={**self.spec.options, **options}, **self.meter.settings()
            )
            return AgentFactory.create_agent_from_config(config, logs_dir=logs, **arguments)
        except Exception as error:
            raise InputError(f"{self.spec.name} could not be made. Check -m and --ak. {error}") from None

    def fingerprint(self) -> str:
        source = b""
        with suppress(TypeError, OSError):
            source = Path(inspect.getfile(self.cls)).read_bytes()
        return f"harbor {importlib.metadata.version('harbor')} {hashlib.sha256(source).hexdigest()}"


def host_keys() -> dict[str, str]:
    """The host's variables that are named like a secret. Harbor's agents read any that they like."""
    values = {name: value.strip() for name, value in os.environ.items()}
    return {
        name: value
        for name, value in values.items()
        if (SECRET_NAME.search(name) or name == "AWS_BEARER_TOKEN_BEDROCK") and len(value) >= SHORTEST_KEY
    }
