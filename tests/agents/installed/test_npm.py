"""Fetching a program, from a registry on loopback."""

import base64
import hashlib
import io
import json
import tarfile

import pytest

from runner.agents.installed.npm import NpmPackage, fetch, registry_for
from runner.sandbox.protocol import BuildError
from tests.support.web import Site, serving

PACKAGE = NpmPackage("@maker/tool", "1.2.3", "vendor", without=("voice",))
TARBALL = "/@maker/tool/-/tool-1.2.3.tgz"


def tarball():
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name in (
            "vendor/bin/tool",
            "vendor/voice/big",
            "README",
            "vendor/../../../escaped",
            "vendor/link",
        ):
            info = tarfile.TarInfo(f"package/{name}")
            info.mode = 0o4700
            if name.endswith("link"):
                info.type, info.linkname = tarfile.SYMTYPE, "../README"
            archive.addfile(info, io.BytesIO())
    return data.getvalue()


@pytest.fixture(autouse=True)
def settings(monkeypatch, tmp_path):
    monkeypatch.setenv("RUNNER_HOME", str(tmp_path / "home"))
    for name in ("npm_config_registry", "NPM_CONFIG_REGISTRY", "npm_config_userconfig"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NPM_CONFIG_USERCONFIG", str(tmp_path / "npmrc"))


@pytest.fixture
def registry(monkeypatch):
    with serving(Site) as server:
        data = tarball()
        server.digest = f"sha512-{base64.b64encode(hashlib.sha512(data).digest()).decode()}"
        listing = {"versions": {"1.2.3": {"dist": {"integrity": server.digest}}}}
        server.files = {TARBALL: data, "/@maker/tool": json.dumps(listing).encode()}
        monkeypatch.setenv("NPM_CONFIG_REGISTRY", server.url.replace("//", "//me:hunter2@"))
        yield server


@pytest.mark.parametrize("recorded", [True, False])
def test_it_is_fetched_once_and_only_its_plain_files_are_kept(registry, tmp_path, recorded):
    for _ in range(2):
        folder = fetch(PACKAGE, registry.digest if recorded else None, print)
    assert [path for _, path, _ in registry.seen] == ([TARBALL] if recorded else ["/@maker/tool", TARBALL])
    assert sorted(folder.rglob("*")) == [folder / "bin", folder / "bin/tool"]
    assert (folder / "bin/tool").stat().st_mode & 0o7777 == 0o755
    assert list(tmp_path.rglob("escaped")) == []


@pytest.mark.parametrize("recorded", [True, False])
def test_a_package_that_differs_from_its_digest_is_not_kept(registry, tmp_path, recorded):
    registry.files[TARBALL] += b"\0"
    with pytest.raises(BuildError, match="does not match its digest"):
        fetch(PACKAGE, registry.digest if recorded else None, print)
    assert list((tmp_path / "home/agents").iterdir()) == []


@pytest.mark.parametrize(
    ("name", "cause"), [("@maker/tool", "no such version"), ("@maker/other", "HTTP 404")]
)
def test_a_missing_version_is_named_without_the_registrys_password(registry, name, cause):
    with pytest.raises(BuildError, match=f"{name}@9.9.9 could not be fetched .*{cause}") as caught:
        fetch(NpmPackage(name, "9.9.9"), None, print)
    assert "hunter2" not in str(caught.value)


def test_the_registry_is_the_one_that_npm_would_use(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BuildError, match="NPM_CONFIG_REGISTRY"):
        registry_for("@maker/tool")
    (tmp_path / "npm").write_text("#!/bin/sh\necho http://default.test/")
    (tmp_path / "npm").chmod(0o755)
    assert registry_for("@maker/tool") == "http://default.test/"
    text = '\ufeffregistry = "http://file.test/"\r\n; registry=http://old.test\r\n@maker:registry=http://scope.test\r\n'
    (tmp_path / "npmrc").write_bytes(text.encode())
    assert registry_for("@other/tool") == "http://file.test/"
    monkeypatch.setenv("npm_config_registry", "http://variable.test")
    assert registry_for("@other/tool") == "http://variable.test"
    assert registry_for("@maker/tool") == "http://scope.test"
