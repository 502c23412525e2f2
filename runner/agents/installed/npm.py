"""Fetching one package from an npm registry, with no need for npm or Node."""

import base64
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

import httpx

from runner.common import paths
from runner.common.files import read_text
from runner.common.locks import exclusive
from runner.sandbox.image.downloads import DownloadError, download, new_client, shown
from runner.sandbox.protocol import BuildError, Progress, RegistryBusy

_SHORT_LISTING = {
    "Accept": "application/vnd.npm.install-v1+json, application/json",
    "Accept-Encoding": "gzip",
}


@dataclass(frozen=True)
class NpmPackage:
    name: str
    version: str
    # The folder in it that is wanted, and what is left out of that.
    folder: str = ""
    without: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"


def registry_for(name: str) -> str:
    """The registry that npm would use for this package. Tokens in .npmrc are not read."""
    variables = {key.lower(): value for key, value in os.environ.items() if value}
    file = Path(variables.get("npm_config_userconfig", "~/.npmrc")).expanduser()
    lines = re.findall(
        r"^\s*((?:@[^:\s]+:)?registry)\s*=\s*(\S+)", read_text(file) if file.is_file() else "", re.M
    )
    settings = {key: os.path.expandvars(value.strip("\"'")) for key, value in lines}
    scoped = settings.get(f"{name.partition('/')[0]}:registry")
    return str(scoped or variables.get("npm_config_registry") or settings.get("registry") or _ask_npm())


def _ask_npm() -> str:
    argv = ["npm", "config", "get", "registry"]
    with suppress(OSError, subprocess.TimeoutExpired):
        said = subprocess.run(argv, capture_output=True, text=True, timeout=120).stdout
        if said.startswith("http"):
            return said.strip()
    raise BuildError("No npm registry is known here. Set NPM_CONFIG_REGISTRY to its URL, or install npm.")


def fetch(package: NpmPackage, digest: str | None, progress: Progress) -> Path:
    """The cached folder with the package's files. With no recorded `digest`, the registry's is used."""
    folder = paths.home() / "agents" / package.label.lstrip("@").replace("/", "-")
    with exclusive(f"agent-{folder.name}", lambda: None):
        if folder.is_dir():
            return folder
        progress(f"Downloading {package.label}")
        partial = folder.with_name(f"{folder.name}.partial")
        try:
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            with tempfile.TemporaryFile(dir=folder.parent) as file:
                _download(package, digest, file)
                _unpack(package, file, partial)
            return partial.rename(folder)
        except (OSError, tarfile.TarError) as error:
            raise BuildError(f"{package.label} could not be unpacked in {folder.parent}: {error}") from None
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def _download(package: NpmPackage, digest: str | None, file: io.BufferedRandom) -> None:
    registry = registry_for(package.name).rstrip("/")
    listing = f"{registry}/{package.name}"
    tarball = f"{listing}/-/{package.name.rpartition('/')[2]}-{package.version}.tgz"
    try:
        with new_client() as client:
            expected = digest or _published_digest(client, listing, package.version)
            download(client, tarball, file, lambda _: None)
    except DownloadError as error:
        if error.transient:
            raise RegistryBusy.of(package.label, str(error)) from None
        raise BuildError(
            f"{package.label} could not be fetched from {error} Check the version (--ak version=) "
            "and the registry (NPM_CONFIG_REGISTRY)."
        ) from None
    actual = base64.b64encode(hashlib.file_digest(file, "sha512").digest()).decode()
    if f"sha512-{actual}" not in expected.split():
        raise BuildError(
            f"{package.label} from {shown(registry)} does not match its digest, so it was not installed."
        )


def _published_digest(client: httpx.Client, listing: str, version: str) -> str:
    body = io.BytesIO()
    download(client, listing, body, lambda _: None, _SHORT_LISTING)
    try:
        return str(json.load(body)["versions"][version]["dist"]["integrity"])
    except (ValueError, LookupError, TypeError):
        raise DownloadError(listing, "it lists no such version with a digest") from None


def _unpack(package: NpmPackage, file: IO[bytes], folder: Path) -> None:
    """Extract the plain files, and make them readable by every user of a sandbox."""
    top = PurePosixPath("package", package.folder)
    file.seek(0)
    with tarfile.open(fileobj=file, mode="r:gz") as archive:
        for member in archive:
            path = PurePosixPath(member.name)
            if not member.isfile() or ".." in path.parts or top not in path.parents:
                continue
            name = path.relative_to(top)
            if any(map(name.is_relative_to, package.without)) or not (source := archive.extractfile(member)):
                continue
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as target:
                shutil.copyfileobj(source, target, 1 << 20)
            (folder / name).chmod(0o755 if member.mode & 0o100 else 0o644)
            for parent in name.parents:
                (folder / parent).chmod(0o755)
    if not any(folder.iterdir()):
        raise BuildError(f"{package.label} has no files under {top}. Choose another version (--ak version=).")
