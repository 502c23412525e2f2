"""The host's settings that a build needs to reach its packages: proxies, package indexes and certificates.

None of them may stay in a layer or count towards a cache key.
"""

import configparser
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

CA_BUNDLE = "/etc/runner-host-ca.crt"
APT_SETTINGS = "/etc/runner-host-apt.conf"

_PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")
_INDEXES = (
    "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST", "PIP_DEFAULT_TIMEOUT",
    "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL", "NPM_CONFIG_REGISTRY", "npm_config_registry",
    "GOPROXY",
)  # fmt: skip
_CA_VARIABLES = (
    "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
)  # fmt: skip
# Where an administrator adds certificates, and the bundle that is made from them.
_SYSTEM_BUNDLES = {
    "/usr/local/share/ca-certificates": "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/source/anchors": "/etc/pki/tls/certs/ca-bundle.crt",
}
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


@dataclass(frozen=True)
class HostSettings:
    variables: Mapping[str, str] = field(default_factory=dict)
    # By absolute path in the sandbox. The variables point to them.
    files: Mapping[str, bytes] = field(default_factory=dict)

    @property
    def secrets(self) -> list[str]:
        """The passwords and tokens in its URLs, to mask in a build's output."""
        text = " ".join([*self.variables.values(), self.files.get(APT_SETTINGS, b"").decode()])
        found = re.findall(r"://(?:[^/@:\s]*:)?([^/@\s]+)@", text)
        return [*found, *map(unquote, found)]


def build_settings() -> HostSettings:
    """The settings for every RUN. The Dockerfile's own ENV and ARG win over these variables."""
    trust = ca_settings()
    variables = {**_pip_settings(), **trust.variables}
    for name in _PROXIES:
        if value := os.environ.get(name) or os.environ.get(name.upper()):
            variables[name] = variables[name.upper()] = value
    variables.update({name: os.environ[name] for name in _INDEXES if os.environ.get(name)})
    files = dict(trust.files)
    if proxies := apt_proxies():
        lines = "".join(f'Acquire::{scheme}::Proxy "{url}";\n' for scheme, url in proxies.items())
        files[APT_SETTINGS] = files.get(APT_SETTINGS, b"") + lines.encode()
        variables["APT_CONFIG"] = APT_SETTINGS
    return HostSettings(variables, files)


def ca_settings() -> HostSettings:
    """Makes programs trust what the host does. Empty unless the host has certificates of its own."""
    bundle = ca_bundle()
    if not bundle:
        return HostSettings()
    return HostSettings(
        {**dict.fromkeys(_CA_VARIABLES, CA_BUNDLE), "APT_CONFIG": APT_SETTINGS},
        {CA_BUNDLE: bundle, APT_SETTINGS: f'Acquire::https::CAInfo "{CA_BUNDLE}";\n'.encode()},
    )


def ca_bundle() -> bytes:
    """The certificates, and nothing else, from the bundles that the host has named or added to."""
    named = [os.environ[name] for name in _CA_VARIABLES if os.environ.get(name)]
    if not named and not any(any(Path(folder).glob("*")) for folder in _SYSTEM_BUNDLES):
        return b""
    # A named file may hold only the extra certificates, so the public ones come too.
    paths = dict.fromkeys([*named, *_SYSTEM_BUNDLES.values()])
    contents = [_read(Path(path)) for path in paths]
    if not any(map(os.path.exists, _SYSTEM_BUNDLES.values())):
        import certifi

        contents.append(_read(Path(certifi.where())))
    return b"".join(found + b"\n" for found in dict.fromkeys(_CERTIFICATE.findall(b"\n".join(contents))))


def apt_proxies(apt: Path = Path("/etc/apt")) -> dict[str, str]:
    """The proxies in apt's settings, by scheme."""
    files = [*sorted(apt.glob("apt.conf.d/*")), apt / "apt.conf"]
    text = b"\n".join(map(_read, files)).decode(errors="replace")
    found = re.findall(r'(?mi)^\s*Acquire::(https?)::Proxy\s+"(https?://[^"]+)"', text)
    return {scheme.lower(): url for scheme, url in found}


def _pip_settings() -> dict[str, str]:
    """The index settings in pip's files. The files themselves name host paths, so they stay behind."""
    user = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    paths = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.pip/pip.conf", f"{user}/pip/pip.conf"]
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    found = {}
    for path in [] if chosen == os.devnull else [*paths, chosen]:
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read(os.path.expanduser(path), encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError):
            continue  # pip itself says what is wrong with the file.
        for section in filter(parser.has_section, ("global", "install")):
            for key, value in parser.items(section):
                name = "PIP_" + key.upper().replace("-", "_")
                if name in _INDEXES:
                    found[name] = " ".join(value.split())
    return found


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
