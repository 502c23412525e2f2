"""Debian's formats: stanzas of fields, the package index, and .deb files."""

import io
import re
import tarfile
from collections.abc import Iterable

from runner.common.errors import MachineError


def fields(stanza: str) -> dict[str, str]:
    """Names are in lower case. A line that starts with a space continues the one before."""
    stanza = re.sub(r"(?m)^#.*\n?", "", stanza)
    found = re.findall(r"(?m)^([\w-]+):(.*(?:\n[ \t].*)*)", stanza)
    return {name.lower(): value.strip() for name, value in found}


class Index:
    """A `Packages` file. Only the few stanzas that are asked for are parsed."""

    def __init__(self, text: str) -> None:
        stanzas = text.split("\n\n")
        self._stanzas = {each.partition("\n")[0].removeprefix("Package: "): each for each in stanzas}

    def __getitem__(self, name: str) -> dict[str, str]:
        if name not in self._stanzas:
            raise MachineError(
                f"The Debian mirror has no package {name}. Set RUNNER_DEBIAN_MIRROR to a full one."
            )
        return fields(self._stanzas[name])

    @property
    def essential(self) -> list[str]:
        return [name for name, stanza in self._stanzas.items() if "\nEssential: yes" in stanza]

    def needed(self, names: Iterable[str], installed: Iterable[str]) -> list[str]:
        """`names` and all that they depend on, but for what is `installed`.

        Versions are not compared, since one suite has one of each package; dpkg checks them later.
        """
        chosen = list(dict.fromkeys(names))
        provided = {name for each in [*installed, *chosen] for name in self._provides(each)}
        for name in chosen:  # The list grows as we go.
            package = self[name]
            for choices in _relations(f"{package.get('pre-depends', '')},{package.get('depends', '')}"):
                if provided.isdisjoint(choices):
                    choice = next((each for each in choices if each in self._stanzas), choices[0])
                    chosen.append(choice)
                    provided.update(self._provides(choice))
        return [name for name in chosen if name not in installed]

    def _provides(self, name: str) -> list[str]:
        return [name, *(choices[0] for choices in _relations(self[name].get("provides", "")))]


def _relations(text: str) -> list[list[str]]:
    """`a (>= 1), b | c:any` as `[["a"], ["b", "c"]]`."""
    return [re.findall(r"(?:^|\|)\s*([\w.+-]+)", part) for part in text.split(",") if part.strip()]


def open_data(deb: bytes) -> tarfile.TarFile:
    """The files of a package. A .deb is an `ar` archive: a mark, then members with 60-byte headers."""
    at = len(b"!<arch>\n")
    while header := deb[at : at + 60]:
        size = int(header[48:58])
        if header.startswith(b"data.tar"):
            return tarfile.open(fileobj=io.BytesIO(deb[at + 60 : at + 60 + size]))
        at += 60 + size + size % 2
    raise ValueError("the package has no data.tar")
