"""Image names, in which `python` and `docker.io/library/python:latest` are the same."""

import platform
import re
from dataclasses import dataclass

from runner.sandbox.protocol import BuildError

HUB = "docker.io"
IMAGE_ID = re.compile(r"sha256:[0-9a-f]{64}")
_REFERENCE = re.compile(
    r"(?:(?P<registry>(?:[\w-]+(?:\.[\w-]+)+|localhost|\[[0-9a-f:]+\])(?::\d+)?|[\w-]+:\d+)/)?"
    r"(?P<repository>[a-z0-9]+(?:(?:[./]|__?|-+)[a-z0-9]+)*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Reference:
    registry: str
    repository: str
    tag: str
    digest: str

    def __str__(self) -> str:
        """The shortest spelling, which has its tag."""
        name = f"{self.registry}/{self.repository}"
        if self.registry == HUB:
            name = self.repository.removeprefix("library/")
        return name + (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")


def parse_reference(text: str) -> Reference:
    match = _REFERENCE.fullmatch(text)
    if not match:
        raise BuildError(f"{text!r} is not an image's name. Write it in lower case, as NAME:TAG.")
    registry, repository = match["registry"] or HUB, match["repository"]
    if registry in (HUB, "index.docker.io", "registry-1.docker.io"):
        registry, repository = HUB, repository if "/" in repository else f"library/{repository}"
    digest = match["digest"] or ""
    return Reference(registry, repository, match["tag"] or ("" if digest else "latest"), digest)


def canonical_name(reference: str) -> str:
    """The spelling under which a store knows an image's name or id."""
    return reference if IMAGE_ID.fullmatch(reference) else str(parse_reference(reference))


def architecture() -> str:
    """This machine's, as images name it."""
    return architecture_in(platform.machine())


def architecture_in(text: str) -> str:
    """`arm64` for `linux/arm64/v8` or `aarch64`."""
    name = text.lower().removeprefix("linux/").partition("/")[0]
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(name, name)
