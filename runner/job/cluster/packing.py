"""What a node needs of the driver's files and variables, to run a task or an agent as the driver would."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from runner.agents.choose import make_agent
from runner.agents.spec import AgentSpec
from runner.bundle.contents import NOT_THE_TASK, list_files, walk
from runner.bundle.task import Task
from runner.common import limits
from runner.common.errors import InputError
from runner.common.files import read_text
from runner.common.masking import SHORTEST_KEY, holds, secrets_in
from runner.job.cluster.transfer import Files, Spool, SpooledTar
from runner.models.providers.vendors import VENDORS

PROVIDER_VARIABLES = {name: vendor.variables for name, vendor in VENDORS.items()}
ANTHROPIC_FILE_VARIABLES = (
    "CLAUDE_CODE_OAUTH_TOKEN",
    *(f"ANTHROPIC_DEFAULT_{alias}_MODEL" for alias in ("SONNET", "OPUS", "HAIKU")),
)
NODES_OWN = re.compile(r"PATH|HOME|TMPDIR|(RUNNER|RAY|DOCKER)_.*")
NOT_AN_AGENTS = re.compile(r"\..*|.*\.env|__pycache__|node_modules")
OUTPUTS = ("jobs", "results")

# None means that the variable must not be set.
Variables = dict[str, str | None]


@dataclass(frozen=True)
class PackedAgent:
    spec: AgentSpec
    fingerprint: str
    tar: SpooledTar | None = None
    # The script or the agent.yaml in the tar. A class has none: its tar is a place to import from.
    entry: str = ""
    variables: Variables = field(default_factory=dict, repr=False)


def task_entry(task: Task) -> str:
    return f"bundles/{task.path.name}"


def task_files(task: Task) -> Files:
    """A task's files, laid out as a suite so that the loader finds the same `uses` and conventions."""
    for prefix, folder in {task_entry(task): task.path, **task.uses}.items():
        yield prefix, folder
        for name, entry in walk(folder, NOT_THE_TASK if folder == task.path else ()):
            yield f"{prefix}/{name}", Path(entry.path)
    if task.conventions and not task.conventions.is_relative_to(task.path):
        yield "bundles/CONVENTIONS.md", task.conventions.resolve()


def provider_variables(model: str | None) -> Variables:
    """The key and the address of the provider of `provider/name`, as the driver has them."""
    provider = (model or "").partition("/")[0]
    return {name: os.environ.get(name) for name in PROVIDER_VARIABLES.get(provider, ())}


def job_variables(agents: Iterable[PackedAgent], judge_model: str | None = None) -> Variables:
    """The variables for every worker. Agents that disagree would reach each other's servers."""
    found = provider_variables(judge_model)
    for agent in agents:
        for name, value in agent.variables.items():
            if found.setdefault(name, value) != value:
                raise InputError(
                    f"{agent.spec.label} and another agent or the judge have different values of {name}, and "
                    "on a node they share one environment. Give it one value, or run them as two jobs."
                )
    return found | _limit_variables()


def _limit_variables() -> Variables:
    """The driver's limits, since they can change a result. Those on disk space stay the node's own."""
    names = [one.variable for one in vars(limits).values() if isinstance(one, limits.Limit)]
    own = (limits.FREE_DISK_BYTES.variable, limits.SEED_CACHE_BYTES.variable)
    return {name: os.environ.get(name) for name in names if name not in own}


def pack_agent(spec: AgentSpec, spool: Spool, jobs_dir: Path) -> PackedAgent:
    fingerprint = make_agent(spec).fingerprint()
    if spec.kind == "script":
        path = Path(spec.argument)
        inside = list_files(path) if path.is_dir() else {}
        files = [(path.name, path.resolve()), *((f"{path.name}/{name}", one) for name, one in inside.items())]
        return PackedAgent(spec, fingerprint, spool.pack(files), path.name)
    if spec.is_script:
        return PackedAgent(spec, fingerprint)
    if spec.kind == "file":
        path = Path(spec.name)
        variables, keys = _file_variables(path)
        own = _own_files(path.parent, path.parent, jobs_dir.resolve(), path.name)
        return PackedAgent(spec, fingerprint, spool.pack(_checked(own, keys, spec)), path.name, variables)
    provider = (spec.model or "").partition("/")[0]
    if spec.kind != "class":
        return PackedAgent(spec, fingerprint, variables=provider_variables(provider))
    # A class may call any provider, and may count on a key that only the nodes have.
    # AWS's credentials open more than models, so they go only with a model of Bedrock's.
    wanted = [names for name, names in PROVIDER_VARIABLES.items() if name != "bedrock" or name == provider]
    found = {name: os.environ[name] for names in wanted for name in names if name in os.environ}
    code = _checked(_module_files(spec.name, jobs_dir.resolve()), secrets_in(found), spec)
    return PackedAgent(spec, fingerprint, spool.pack(code), "", {**found})


def _file_variables(path: Path) -> tuple[Variables, list[str]]:
    """Those that an agent.yaml needs, and the keys among them. Its `.env` goes this way, never as a file."""
    from runner.agents.agent_file.environment import NAME
    from runner.agents.agent_file.load import load_agent

    config = load_agent(path)
    names = {
        *re.findall(rf"\$\{{({NAME})\}}", read_text(path)),
        *(name for name, value in config.environment.items() if os.environ.get(name) != value),
        *PROVIDER_VARIABLES.get(config.model.provider, ()),
        *(ANTHROPIC_FILE_VARIABLES if config.model.provider == "anthropic" else ()),
    }
    variables = {name: config.environment.get(name) for name in names if not NODES_OWN.fullmatch(name)}
    keys = secrets_in({name: value for name, value in variables.items() if value})
    return variables, [*keys, (config.model.api_key or "").strip()]


def _module_files(name: str, jobs: Path) -> Files:
    """A class's package, or its module and the modules beside it. An installed one is not sent."""
    module = sys.modules[re.split(r"[.:]", name)[0]]
    place = Path(next(iter(getattr(module, "__path__", ())), None) or module.__file__ or "")
    if {"site-packages", "dist-packages"} & set(place.parts):
        return []
    if place.is_dir():
        return _own_files(place, place.parent, jobs)
    return [(path.name, path.resolve()) for path in sorted(place.parent.glob("*.py"))]


def _own_files(folder: Path, top: Path, jobs: Path, keep: str = "") -> Iterator[tuple[str, Path]]:
    """An agent's files. Its folder is often a whole project, so what is plainly not it stays behind."""
    for path in sorted(folder.iterdir()):
        real = path.resolve()
        an_output = folder == top and path.name in OUTPUTS
        unwanted = an_output or (NOT_AN_AGENTS.fullmatch(path.name) and path.name != keep)
        a_loop = any(above.resolve() == real for above in path.parents) if path.is_symlink() else False
        if unwanted or a_loop or real == jobs or os.path.exists(path / "pyvenv.cfg") or not real.exists():
            continue
        yield str(path.relative_to(top)), real
        if real.is_dir():
            yield from _own_files(path, top, jobs)


def _checked(files: Files, keys: Iterable[str], spec: AgentSpec) -> Iterator[tuple[str, Path]]:
    spellings, size = [os.fsencode(key) for key in keys if len(key) >= SHORTEST_KEY], 0
    for name, path in files:
        if path.is_file():
            size += path.stat().st_size
            limits.ARTIFACT_BYTES.check(size, f"The folder of {spec.name}, which --ray sends to each node,")
            if spellings and holds(path, spellings):
                raise InputError(
                    f"{path} has a key in it, and --ray would save that file on each node. "
                    "Keep the key in the environment or in .env alone, and refer to it as ${NAME}."
                )
        yield name, path
