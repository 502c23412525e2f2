import hashlib
import lzma
import tarfile
from dataclasses import replace

import pysequoia
import pytest

from runner.common.errors import MachineError
from runner.sandbox.image.debian.bootstrap import bootstrap
from runner.sandbox.image.debian.mirror import host_mirrors, open_mirror
from runner.sandbox.image.debian.packages import Index
from runner.sandbox.image.downloads import new_client
from runner.sandbox.image.references import architecture
from runner.sandbox.image.stand_in import recipe
from tests.support.bundles import write_files
from tests.support.images import tar
from tests.support.web import Site, serving

KEY, OTHER_KEY = (pysequoia.Tsk.generate(f"{name} <{name}@example.test>") for name in ("mirror", "other"))
TRUSTING = replace(recipe(), fingerprints=[KEY.extract_certificate().fingerprint.upper()])
PACKAGES = f"main/binary-{architecture()}/Packages.xz"


def deb(files):
    data = tar(files, "w:xz")
    return b"!<arch>\n" + f"{'data.tar.xz':48}{len(data):<10}`\n".encode() + data


def mirror_files(key=KEY, suite="bookworm"):
    keyring = {"./usr/share/keyrings/debian-archive-keyring.gpg": bytes(key.extract_certificate())}
    debs = {
        "debian-archive-keyring": deb(keyring),
        "hello": deb({"./": None, "./usr": None, "./bin": None, "./bin/hello": b"hi"}),
    }
    index = "".join(
        f"Package: {name}\nSize: 1\nFilename: {name}.deb\nSHA256: {hashlib.sha256(data).hexdigest()}\n\n"
        for name, data in debs.items()
    )
    packed = lzma.compress(index.encode())
    release = f"Codename: {suite}\nSHA256:\n {hashlib.sha256(packed).hexdigest()} {len(packed)} {PACKAGES}\n"
    signed = pysequoia.sign(key.signer(), release.encode(), mode=pysequoia.SignatureMode.CLEAR)
    return {
        "/dists/bookworm/InRelease": signed,
        f"/dists/bookworm/{PACKAGES}": packed,
        **{f"/{name}.deb": data for name, data in debs.items()},
    }


@pytest.fixture
def fetch_hello(monkeypatch):
    with serving(Site) as server, new_client() as client:
        monkeypatch.setenv("RUNNER_DEBIAN_MIRROR", server.url)
        monkeypatch.delenv("RUNNER_DEBIAN_KEYRING", raising=False)

        def fetch(files):
            server.files = files
            return open_mirror(client, TRUSTING, lambda: None).package("hello")

        yield fetch


def test_a_signed_mirror_is_read(fetch_hello):
    files = mirror_files()
    assert fetch_hello(files) == files["/hello.deb"]


def test_another_key_counts_only_when_it_is_named(fetch_hello, monkeypatch, tmp_path):
    files = mirror_files(OTHER_KEY)
    with pytest.raises(MachineError, match=r"(?s)not signed by a key that is trusted.*RUNNER_DEBIAN_KEYRING"):
        fetch_hello(files)
    (tmp_path / "key.asc").write_text(str(OTHER_KEY.extract_certificate()))
    monkeypatch.setenv("RUNNER_DEBIAN_KEYRING", str(tmp_path / "key.asc"))
    assert fetch_hello(files) == files["/hello.deb"]


@pytest.mark.parametrize(
    ("path", "change", "message"),
    [
        ("/dists/bookworm/InRelease", lambda data: data.replace(b"Codename", b"CODENAME"), "not signed"),
        ("/dists/bookworm/InRelease", lambda data: b"<html>Log in</html>", "not signed"),
        (
            f"/dists/bookworm/{PACKAGES}",
            lambda data: lzma.compress(lzma.decompress(data) + b"\n"),
            "checksum",
        ),
        (f"/dists/bookworm/{PACKAGES}", lambda data: data[:-20], "damaged"),
        ("/hello.deb", lambda data: data + b"x", "hello.deb does not match"),
        ("/hello.deb", lambda data: None, "HTTP 404"),
    ],
)
def test_a_changed_file_is_refused(fetch_hello, path, change, message):
    files = mirror_files()
    with pytest.raises(MachineError, match=message):
        fetch_hello({**files, path: change(files[path])})


def test_another_release_is_refused(fetch_hello):
    with pytest.raises(MachineError, match="not that of bookworm"):
        fetch_hello(mirror_files(suite="bullseye"))


def test_the_first_files_have_no_path_twice_and_a_failure_leaves_nothing(fetch_hello, tmp_path):
    def boot(path):
        with tarfile.open(path) as archive:
            names.extend(archive.getnames())
        raise MachineError("no sandbox")

    names = []
    fetch_hello(mirror_files())
    with pytest.raises(MachineError, match="no sandbox"):
        bootstrap(replace(TRUSTING, rounds=[["hello"]]), tmp_path / "a.tar", boot, print, lambda: None)
    assert {"usr/bin/hello", "stand-in/0/hello.deb"} < set(names)
    assert len(names) == len(set(names))
    assert list(tmp_path.iterdir()) == []


def test_mirrors_in_both_of_apts_formats(tmp_path):
    files = {
        "sources.list": """\
            # deb http://off.test/debian bookworm main
            deb [signed-by=/k arch=amd64] http://tool.test/apt bookworm main
            deb http://a.test/debian/ trixie contrib main # note
            deb http://a.test/debian-security bookworm-security main
            deb http://u.test/ubuntu noble main
            """,
        "sources.list.d/debian.sources": f"""\
            Types: deb deb-src
            # URIs: http://off.test/debian
            URIs: https://b.test/debian
             mirror+file://{tmp_path}/mirrors
            Suites: bookworm bookworm-updates
            Components: main

            Enabled: no
            Types: deb
            URIs: http://off.test/debian
            Suites: bookworm
            Components: main
            """,
        "mirrors": "https://c.test/debian\tpriority:1\n",
    }
    assert host_mirrors(write_files(tmp_path, files)) == [
        "http://a.test/debian",
        "https://b.test/debian",
        "https://c.test/debian",
        "http://tool.test/apt",
    ]


def test_dependencies():
    index = Index(
        "Package: a\nPre-Depends: b (>= 1)\nDepends: gone | c:any, awk, d\n\nPackage: b\nDepends: a\n\n"
        "Package: c\n\nPackage: d\n\nPackage: mawk\nProvides: awk (= 1)\n"
    )
    assert index.needed(["a"], ["mawk", "d"]) == ["a", "b", "c"]
    with pytest.raises(MachineError, match="no package awk"):
        index.needed(["a"], [])
