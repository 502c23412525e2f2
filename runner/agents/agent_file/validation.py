"""Validating `agent.yaml` and its cases so that every fault is collected, and all are reported at once."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from runner.agents.tools.user_code import UserCode
from runner.common.errors import InputError
from runner.common.files import read_text
from runner.common.masking import mask
from runner.common.strict import KeyPath, describe, faults_in
from runner.common.text import count

M = TypeVar("M", bound=BaseModel)
MOST_SHOWN = 100


class ConfigError(InputError):
    """An agent's configuration is wrong. The message lists every fault."""


@dataclass
class LoadContext:
    """What validators need, and what they have found."""

    folder: Path
    code: UserCode
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _texts: dict[str, str] = field(default_factory=dict)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def read(self, name: str, missing: str = "file not found") -> str:
        """A file that the configuration names. Raises ValueError, as a validator should."""
        if name not in self._texts:
            path = self.folder / os.path.expanduser(name)
            try:
                if not path.exists():
                    raise ValueError(f"{missing}: {path.resolve()}")
                self._texts[name] = read_text(path)
            except (InputError, OSError) as error:
                raise ValueError(str(error)) from None
        return self._texts[name]

    def validate(self, model: type[M], data: object, where: KeyPath = (), label: str = "") -> M | None:
        try:
            return model.model_validate(data, context=self)
        except ValidationError as error:
            self.errors += [label + describe((*where, *at), cause) for at, cause in faults_in(error, data)]
            return None

    def raise_errors(self, path: Path, secrets: Iterable[str]) -> None:
        errors = list(dict.fromkeys(self.errors))
        if errors:
            lines = [f"{path} has {count(len(errors), 'problem')}:", *errors[:MOST_SHOWN]]
            lines += [f"and {len(errors) - MOST_SHOWN:,} more"] if len(errors) > MOST_SHOWN else []
            raise ConfigError(mask("\n  ".join(lines), secrets))
