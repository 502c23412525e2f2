"""Which model judges, and what is refused or warned of before any trial starts."""

from collections.abc import Iterator

from runner.bundle.task import Task
from runner.common.errors import InputError
from runner.environment.settings import TrialSettings
from runner.models.prices import has_price
from runner.models.providers import connect
from runner.models.providers.base import Connection
from runner.models.providers.vendors import VENDORS


def judge_connection(task: Task, settings: TrialSettings) -> tuple[Connection, str]:
    """How to reach the judge, and its name there. Raises InputError if there is none, or no key."""
    model = settings.judge_model
    if not model:
        raise InputError(
            f"{task.path / 'record.yaml'} has a judge, and no model was named for it. "
            "Give --judge-model PROVIDER/MODEL, or judge_model in Python."
        )
    if not model.partition("/")[2]:
        raise InputError(
            f"--judge-model is {model!r}. Write provider/model; for any compatible server, openai/NAME."
        )
    try:
        return connect(model, settings.judge_base_url)
    except InputError as error:
        raise InputError(f"The judge {model} cannot be used: {error}") from None


def judge_notices(task: Task, settings: TrialSettings, *, has_budget: bool) -> Iterator[str]:
    model, vendor = settings.judge_model, VENDORS[judge_connection(task, settings)[0].provider]
    yield from (f"The judge {model}: {notice}" for notice in vendor.notices)
    if has_budget and not has_price(model, None):
        yield f"--max-cost does not count the judge {model}, whose price is not known."
