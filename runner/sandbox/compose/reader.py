"""A compose file as a model: variables filled in, other files merged in, and settings in their long form."""

import copy
import graphlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from runner.common import limits
from runner.common.errors import InputError
from runner.sandbox.compose import long_form
from runner.sandbox.compose.documents import Document, Model, merge, read_documents
from runner.sandbox.compose.long_form import BadSetting, at, listed, table
from runner.sandbox.compose.variables import interpolate, read_env_file
from runner.sandbox.protocol import Compose, Resources

MAIN = "main"
# What the file is told is the task's image, and the host's log folders. Neither exists.
MAIN_IMAGE = "runner-main-image"
HOST_LOGS = "/runner-host-logs"

_LOGS = {"VERIFIER_LOGS": "verifier", "AGENT_LOGS": "agent", "ARTIFACTS": "artifacts"}
_RESOURCES = ("volumes", "networks", "secrets", "configs")


def read_model(compose: Compose, resources: Resources) -> Model:
    """The file merged over our own `main`. No `env_file` is opened, since it may lie outside the bundle."""
    file = compose.file.absolute()
    variables = variables_of(compose, resources)
    model = _FileReader(file, file.parent, variables, ()).read({})
    services = model.setdefault("services", {})
    services[MAIN] = {"image": MAIN_IMAGE, **services.get(MAIN, {})}
    _apply_profiles(model, variables.get("COMPOSE_PROFILES", "").split(","))
    if MAIN not in model["services"]:
        raise InputError(
            f"{file} leaves out the service {MAIN}, in which the agent runs. Remove its profiles."
        )
    with _faults_of(file):
        for name, service in model["services"].items():
            with at(f"services.{name}"):
                _complete(service, model, file.parent, variables)
        start_order(model)
    _drop_unused(model)
    return model


def variables_of(compose: Compose, resources: Resources) -> dict[str, str]:
    """Those that Harbor defines, the caller's, and then the `.env`'s. To Compose, a limit of 0 is none."""
    folder = compose.file.absolute().parent
    variables = {
        "CONTEXT_DIR": str(folder),
        "MAIN_IMAGE_NAME": MAIN_IMAGE,
        "PREBUILT_IMAGE_NAME": MAIN_IMAGE,
        "CPUS": f"{resources.cpus or 0:g}",
        "MEMORY": f"{resources.memory_mb or 0}M",
        **{f"HOST_{name}_PATH": f"{HOST_LOGS}/{leaf}" for name, leaf in _LOGS.items()},
        **{f"ENV_{name}_PATH": f"/logs/{leaf}" for name, leaf in _LOGS.items()},
        **compose.variables,
        "COMPOSE_PROJECT_NAME": "task",
    }
    return _with_defaults(variables, [folder / ".env"])


def start_order(model: Model) -> list[str]:
    """The services, each after those that it depends on."""
    graph = {name: service.get("depends_on", {}) for name, service in model["services"].items()}
    try:
        return list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        raise BadSetting("depends_on", f"{' -> '.join(error.args[1])} is a circle. Break it") from None


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """A copy with every text changed, except the keys."""
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    if not isinstance(value, dict):
        return change(value) if isinstance(value, str) else value
    changed = {}
    for key, item in value.items():
        with at(key):
            changed[key] = map_text(item, change)
    return changed


def _with_defaults(variables: Mapping[str, str], env_files: list[Path]) -> dict[str, str]:
    defaults: dict[str, str] = {}
    for path in filter(Path.is_file, env_files):
        defaults |= read_env_file(path, {**defaults, **variables})
    return {**defaults, **variables}


@contextmanager
def _faults_of(file: Path) -> Iterator[None]:
    try:
        yield
    except BadSetting as error:
        raise InputError(f"{file} is not a valid compose file: {error}.") from None


class _FileReader:
    """Reads one file, whose paths start from `folder`. `parents` are the files that include it."""

    def __init__(
        self, file: Path, folder: Path, variables: Mapping[str, str], parents: tuple[Path, ...]
    ) -> None:
        self._file, self._folder, self._variables, self._parents = file, folder, variables, parents

    def read(self, model: Model) -> Model:
        """The file merged over `model`."""
        for document in self._documents():
            with _faults_of(self._file):
                content = document.content
                with at("include"):
                    for entry in listed(content.pop("include", None)):
                        model = merge(model, self._include(entry), [])
                services = content.get("services", {})
                content["services"] = {name: self._extend(document, name, ()) for name in services}
            model = merge(model, content, document.cleared)
        return model

    def _documents(self) -> Iterator[Document]:
        def each(form: Callable[[Any, Path], Model]) -> Callable[[Any], Model]:
            return lambda entries: long_form.by_name(entries, lambda entry: form(entry, self._folder))

        forms = {"services": each(long_form.service), **dict.fromkeys(_RESOURCES, each(long_form.resource))}
        for document in read_documents(self._file):
            with _faults_of(self._file):
                filled = map_text(table(document.content), lambda text: interpolate(text, self._variables))
                content = long_form.convert(filled, forms)
            content.pop("version", None)
            yield Document(content, document.cleared, document.text)

    def _extend(self, document: Document, name: str, seen: tuple[tuple[Path, str], ...]) -> Model:
        """The service, merged over the one that it `extends`."""
        service: Model = copy.deepcopy(document.content["services"][name])
        if not (base := service.pop("extends", None)):
            return service
        key, seen = f"services.{name}.extends", (*seen, (self._file, name))
        reader, documents = self, [document]
        if "file" in base:
            reader = _FileReader(Path(base["file"]), Path(base["file"]).parent, self._variables, ())
            documents = list(reader._documents())
        if (reader._file, base["service"]) in seen or len(seen) > limits.DEPTH.value:
            raise BadSetting(key, "the service ends up extending itself")
        for other in documents:
            if base["service"] in other.content.get("services", {}):
                inherited = reader._extend(other, base["service"], seen)
                return dict(merge(inherited, service, document.cleared, ("services", name)))
        raise BadSetting(key, f"{reader._file.name} has no service {base['service']}")

    def _include(self, entry: Any) -> Model:
        entry = entry if isinstance(entry, dict) else {"path": entry}

        def paths(key: str) -> list[Path]:
            return [Path(long_form.host_path(path, self._folder)) for path in listed(entry.get(key))]

        files, parents = paths("path"), (*self._parents, self._file)
        if not files or not all(map(Path.is_file, files)):
            raise ValueError(f"{entry.get('path')} is not a file. Include files of the bundle")
        if set(files) & set(parents) or len(parents) > limits.DEPTH.value:
            raise ValueError("the file ends up including itself")
        folder = [*paths("project_directory"), files[0].parent][0]
        variables = _with_defaults(self._variables, paths("env_file") or [folder / ".env"])
        model: Model = {}
        for file in files:
            model = _FileReader(file, folder, variables, parents).read(model)
        for service in model.get("services", {}).values():
            _take_defaults(service, folder, variables)
        return model


def _apply_profiles(model: Model, active: list[str]) -> None:
    for name, service in list(model["services"].items()):
        if (profiles := service.pop("profiles", None)) and not {*profiles, "*"} & set(active):
            del model["services"][name]


def _take_defaults(service: Model, folder: Path, variables: Mapping[str, str]) -> None:
    """Fill in what a service takes from its own project, which may be an included one."""
    if "build" in service:
        service["build"] = {"context": str(folder), "dockerfile": "Dockerfile", **service["build"]}
    _look_up(service.get("environment", {}), variables)


def _look_up(named: Model, variables: Mapping[str, str]) -> None:
    """Give each variable that is only named its value, if it has one."""
    named.update({name: variables.get(name) for name, value in named.items() if value is None})


def _complete(service: Model, model: Model, folder: Path, variables: Mapping[str, str]) -> None:
    """Fill in the service's defaults, and check that what it names exists."""
    _take_defaults(service, folder, variables)
    _look_up(service.get("build", {}).get("args", {}), variables)
    if not service.get("image") and "build" not in service:
        raise ValueError("this needs an image or a build")
    for name, dependency in list(service.get("depends_on", {}).items()):
        if name not in model["services"]:
            if dependency["required"]:
                raise BadSetting("depends_on", f"there is no service {name}")
            del service["depends_on"][name]
    for kind, name in _resources_used(service):
        if name not in model.get(kind, {}) and (kind, name) != ("networks", "default"):
            raise BadSetting(kind, f"{name} is not defined. Add it to the file's own `{kind}`")


def _resources_used(service: Model) -> Iterator[tuple[str, str]]:
    for mount in service.get("volumes", []):
        if mount["type"] == "volume" and mount.get("source"):
            yield "volumes", mount["source"]
    if not service.get("network_mode"):
        yield from (("networks", name) for name in service.get("networks") or ["default"])
    for kind in ("secrets", "configs"):
        yield from ((kind, use["source"]) for use in service.get(kind, []))


def _drop_unused(model: Model) -> None:
    used = {each for service in model["services"].values() for each in _resources_used(service)}
    for kind in _RESOURCES:
        if kept := {name: entry for name, entry in model.pop(kind, {}).items() if (kind, name) in used}:
            model[kind] = kept
