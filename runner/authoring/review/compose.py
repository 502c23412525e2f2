"""Checks on compose files."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from runner.authoring.review.findings import Finding
from runner.authoring.review.images import ADD_A_TAG, is_untagged
from runner.authoring.review.subject import Subject
from runner.bundle.notices import split_place
from runner.common.errors import InputError
from runner.common.yaml_files import yaml_line
from runner.sandbox.compose.documents import Document, read_documents
from runner.sandbox.compose.privileges import service_privileges

# The key of a service, the finding's id, its message and its fix.
_Fault = tuple[str, str, str, str]

# Folders that the runner makes for the trial, or the task's own.
_SUPPLIED = re.compile(r"\$\{?(HOST_\w+_PATH|CONTEXT_DIR)\}?(?!.*\.\.)")


def services(subject: Subject) -> Iterator[Finding]:
    for path in dict.fromkeys(filter(None, (environment.compose for environment in subject.environments))):
        try:
            documents = list(read_documents(path))
        except InputError as error:
            yield subject.finding("compose-syntax", path, *split_place(error, path), "Correct the file.")
            continue
        for document in documents:
            yield from _services(subject, path, document)


def _services(subject: Subject, path: Path, document: Document) -> Iterator[Finding]:
    listed = document.content.get("services")
    for name, service in listed.items() if isinstance(listed, dict) else ():
        for key, id, message, fix in _faults(service) if isinstance(service, dict) else ():
            line = yaml_line(document.text, ("services", name, key))
            yield subject.finding(id, path, line, f"the service {name} {message}.", fix)


def _faults(service: Mapping[str, Any]) -> Iterator[_Fault]:
    image = service.get("image")
    if isinstance(image, str) and "build" not in service and is_untagged(image):
        yield "image", "untagged-base", f"uses {image}, which has no version", ADD_A_TAG
    if service.get("platform"):
        yield "platform", "forced-architecture", f"is fixed at {service['platform']}", "Drop platform."
    # What a variable will hold is known only when the task runs.
    granted = (key for key, value in service_privileges(service) if not value.startswith("$"))
    for key in dict.fromkeys(granted):
        yield key, "privileged", f"is given power over the host by {key}", "Remove it, or waive this."
    volumes = service.get("volumes")
    for volume in volumes if isinstance(volumes, list) else ():
        source = str(volume.get("source", "")) if isinstance(volume, dict) else str(volume).rpartition(":")[0]
        source = source.partition(":/")[0]
        if re.match(r"[/~$]|(\./)*\.\.", source) and not _SUPPLIED.match(source):
            fix = "Copy the files into the image, or use a named volume."
            yield "volumes", "host-mount", f"mounts {source} from the host", fix


CHECKS = (services,)
