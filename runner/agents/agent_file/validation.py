"""Validating `agent.yaml` and its cases so that every fault is collected, and all are reported at once."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    ModelWrapValidatorHandler,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from runner.agents.tools.user_code import UserCode
from runner.common import limits
from runner.common.errors import InputError
from runner.common.files import read_text
from runner.common.masking import mask
from runner.common.strict import KeyPath, Problem, all_problems, dotted, nearest_key, refuse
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
                self._texts[name] = read_text(path, limits.FILE_BYTES)
            except (InputError, OSError) as error:
                raise ValueError(str(error)) from None
        return self._texts[name]

    def validate(self, model: type[M], data: object, where: KeyPath = (), label: str = "") -> M | None:
        try:
            return model.model_validate(data, context=self)
        except ValidationError as error:
            self.errors += [label + describe((*where, *inner), cause) for inner, cause in all_problems(error)]
            return None

    def raise_errors(self, path: Path, secrets: Iterable[str]) -> None:
        errors = list(dict.fromkeys(self.errors))
        if errors:
            lines = [f"{path} has {count(len(errors), 'problem')}:", *errors[:MOST_SHOWN]]
            lines += [f"and {len(errors) - MOST_SHOWN:,} more"] if len(errors) > MOST_SHOWN else []
            raise ConfigError(mask("\n  ".join(lines), secrets))


def load_context(info: ValidationInfo) -> LoadContext:
    assert isinstance(info.context, LoadContext)
    return info.context


def describe(where: KeyPath, cause: str) -> str:
    path = dotted(where)
    if not path:
        return cause
    return f"{path} {cause}" if cause.startswith("has ") else f"{path}: {cause}"


class Section(BaseModel):
    """A mapping in the file. It refuses unknown keys, and takes a key with no value as left out."""

    model_config = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True, defer_build=True)

    # Keys of HoloDeck, whose format this is, that name a feature we do not have.
    unsupported: ClassVar[tuple[str, ...]] = ()
    # Fields that `prepare` fills in, and a file may not.
    derived: ClassVar[tuple[str, ...]] = ()
    # Keys that hold a check. One with no value may never have been filled in, so it draws a warning.
    checks: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def prepare(cls, data: dict[str, Any], context: LoadContext) -> Iterable[Problem]:
        """Check the rules that span fields, and rewrite `data` in place. It is not yet validated."""
        return ()

    @classmethod
    def explain_unknown(cls, key: str) -> str:
        if key in cls.unsupported:
            return f"'{key}' is not supported. Remove it"
        known = [name for name in cls.model_fields if name not in cls.derived]
        near = nearest_key(key, known)
        return (
            f"unknown key. Did you mean '{near}'?"
            if near
            else f"unknown key. The keys are {', '.join(known)}."
        )

    @classmethod
    def _unknown(cls, key: str) -> Problem:
        # In `{api_key:sk-1}` the value is part of the key, and must not be printed.
        name, colon, _ = key.partition(":")
        if colon and name in cls.model_fields:
            return (name,), "needs a space after the colon"
        return (key,), cls.explain_unknown(key)

    @model_validator(mode="wrap")
    @classmethod
    def _gather(cls, data: Any, handler: ModelWrapValidatorHandler[Self], info: ValidationInfo) -> Self:
        if not isinstance(data, Mapping):
            return handler(data)
        fields = cls.model_fields
        unknown = [key for key in data if key not in fields or key in cls.derived]
        problems: list[Problem] = [cls._unknown(key) for key in unknown]
        for key in cls.checks:
            if key in data and data[key] is None:
                load_context(info).warn(f"a test case's '{key}' has no value, which counts as leaving it out")
        # A key with nothing after it is the same as no key.
        known = {key: value for key, value in data.items() if key not in unknown and value is not None}
        problems += cls.prepare(known, load_context(info))
        try:
            made = handler(known)
        except ValidationError as error:
            explained = {where for where, _ in problems}
            raise refuse(
                problems + [item for item in all_problems(error) if item[0] not in explained]
            ) from None
        if problems:
            raise refuse(problems)
        return made
