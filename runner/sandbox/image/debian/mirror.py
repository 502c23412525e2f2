"""Finding the host's Debian mirror, and reading from it only what Debian has signed."""

import hashlib
import io
import lzma
import os
import re
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx
import pysequoia

from runner.common.errors import InputError, MachineError
from runner.sandbox.image.debian.packages import Index, fields, open_data
from runner.sandbox.image.debian.recipe import Recipe
from runner.sandbox.image.downloads import DownloadError, download, shown
from runner.sandbox.image.references import architecture

# A mirror that has one of these most likely has them all.
_SUITES = {"bullseye", "bookworm", "trixie", "forky", "sid", "oldstable", "stable", "testing", "unstable"}
_KEYRING = "debian-archive-keyring"
_DEB_LINE = re.compile(r"(?m)^\s*deb\s+(?:\[.*?\]\s*)?(\S+)\s+(\S+)([^#\n]*)")


class Mirror:
    """Raises MachineError unless the mirror's index is signed by a key that we trust."""

    def __init__(self, client: httpx.Client, url: str, recipe: Recipe, check: Callable[[], object]) -> None:
        self.url = url.rstrip("/")
        self._client, self._check = client, check
        debian_name = {"ppc64le": "ppc64el"}.get(architecture(), architecture())
        name = f"main/binary-{debian_name}/Packages.xz"
        signed = self._fetch(f"dists/{recipe.suite}/InRelease")
        packed = self._fetch(f"dists/{recipe.suite}/{name}")
        try:
            self.index = Index(lzma.decompress(packed).decode())
            keys = self._keys(recipe)
        except (lzma.LZMAError, tarfile.TarError, ValueError, KeyError, RuntimeError) as error:
            raise self._fault(f"its index or its keys are damaged ({error})") from None
        try:
            verified = pysequoia.verify(bytes=signed, store=lambda _: keys)
        except RuntimeError:
            raise self._fault("its index is not signed by a key that is trusted") from None
        release = fields((verified.bytes or b"").decode())
        listed = [line.split() for line in release.get("sha256", "").splitlines()]
        if release.get("codename") != recipe.suite:
            raise self._fault(f"its signed index is not that of {recipe.suite}")
        if [hashlib.sha256(packed).hexdigest(), str(len(packed)), name] not in listed:
            raise self._fault(f"{name} does not match its signed checksum")

    def package(self, name: str) -> bytes:
        entry = self.index[name]
        deb = self._fetch(entry["filename"])
        if hashlib.sha256(deb).hexdigest() != entry["sha256"]:
            raise self._fault(f"{entry['filename']} does not match its signed checksum")
        return deb

    def _keys(self, recipe: Recipe) -> list[pysequoia.Cert]:
        if own := os.environ.get("RUNNER_DEBIAN_KEYRING"):
            try:
                return pysequoia.Cert.split_file(own)
            except RuntimeError:
                raise InputError(
                    f"RUNNER_DEBIAN_KEYRING is {own}, which is not a file of OpenPGP keys."
                ) from None
        # Nothing from the mirror is trusted yet, so only keys with the recipe's fingerprints count.
        with open_data(self.package(_KEYRING)) as archive:
            file = archive.extractfile(f"./usr/share/keyrings/{_KEYRING}.gpg") or io.BytesIO()
            keys = pysequoia.Cert.split_bytes(file.read())
        return [key for key in keys if key.fingerprint.upper() in recipe.fingerprints]

    def _fetch(self, path: str) -> bytes:
        file = io.BytesIO()
        try:
            download(self._client, f"{self.url}/{path}", file, lambda _: self._check())
        except DownloadError as error:
            raise MachineError(str(error)) from None
        return file.getvalue()

    def _fault(self, cause: str) -> MachineError:
        return MachineError(f"{shown(self.url)}: {cause}.")


def open_mirror(client: httpx.Client, recipe: Recipe, check: Callable[[], object]) -> Mirror:
    """RUNNER_DEBIAN_MIRROR; or the first that works of those in apt's settings."""
    chosen = os.environ.get("RUNNER_DEBIAN_MIRROR", "").strip()
    failures = []
    for url in [chosen] if chosen else host_mirrors():
        try:
            return Mirror(client, url, recipe, check)
        except MachineError as error:
            failures.append(f"  {error}\n")
    tried = f"none works:\n{''.join(failures)}" if failures else "apt's settings name none. "
    raise MachineError(
        f"The stand-in base needs a mirror of Debian {recipe.suite}, and {tried}"
        "Set RUNNER_DEBIAN_MIRROR to one. If it signs with a key of its own, set RUNNER_DEBIAN_KEYRING too."
    )


def host_mirrors(apt: Path = Path("/etc/apt")) -> list[str]:
    """Those of apt's sources that look like Debian itself, likeliest first."""
    urls: list[str] = []
    for url, suites, components in _sources(apt):
        if _SUITES.intersection(suites) and "main" in components:
            listed = re.fullmatch(r"mirror\+file:(?://)?(/.*)", url)
            urls += re.findall(r"(?m)^https?://\S+", _read(Path(listed[1]))) if listed else [url]
    web = [url.rstrip("/") for url in urls if url.startswith(("http://", "https://"))]
    return sorted(dict.fromkeys(web), key=lambda url: not url.endswith("/debian"))


def _sources(apt: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    for path in [apt / "sources.list", *sorted(apt.glob("sources.list.d/*.list"))]:
        for url, suite, rest in _DEB_LINE.findall(_read(path)):
            yield url, [suite], rest.split()
    for path in sorted(apt.glob("sources.list.d/*.sources")):
        for entry in map(fields, re.split(r"\n\s*\n", _read(path))):
            if "deb" in entry.get("types", "").split() and entry.get("enabled", "").lower() != "no":
                for url in entry.get("uris", "").split():
                    yield url, entry.get("suites", "").split(), entry.get("components", "").split()


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", errors="replace")
    except OSError:
        return ""
