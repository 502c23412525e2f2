"""Building images in tests, looking into them, and making small ones by hand."""

import gzip
import hashlib
import json
import tarfile
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field
from textwrap import dedent

from runner.sandbox.image.references import architecture
from runner.sandbox.protocol import Command, ImageSource, SandboxSpec
from tests.support.bundles import BASE, write_files
from tests.support.sandboxes import fetch, tar_of


def source(folder, dockerfile, files=None, **options):
    """`BASE` in the Dockerfile is the stand-in, and `FRESH` is a word that no cache has seen."""
    text = dedent(dockerfile).replace("BASE", BASE).replace("FRESH", uuid.uuid4().hex)
    write_files(folder, {**(files or {}), "Dockerfile": text.encode()})
    return ImageSource(dockerfile=folder / "Dockerfile", context=folder, **options)


def build(backend, folder, dockerfile, files=None, **options):
    return backend.build(source(folder, dockerfile, files, **options), lambda _: None)


@contextmanager
def started(backend, image):
    sandbox = backend.start(SandboxSpec(image))
    try:
        yield sandbox
    finally:
        sandbox.end()


def output(backend, image, script):
    chunks = []
    with started(backend, image) as sandbox:
        ended = sandbox.run(Command(["sh", "-c", script], output=chunks.append))
    text = b"".join(chunks).decode()
    assert ended.code == 0, text
    return text


def tree(backend, image, path="/out"):
    """`{name: "mode uid:gid content"}` for all that is under `path`. A folder's name ends in a slash."""
    found = {}
    with started(backend, image) as sandbox:
        files = fetch(sandbox, path)
    for info, _ in list(files.values())[1:]:
        name = info.name.partition("/")[2] + ("/" if info.isdir() else "")
        if info.issym():
            found[name] = f"-> {info.linkname}"
        else:
            content = files[info.linkname if info.islnk() else info.name][1] or b""
            text = content.decode(errors="replace")
            found[name] = f"{info.mode & 0o7777:o} {info.uid}:{info.gid} {text}".strip()
    return found


def tar(files, mode="w"):
    """Bytes are a file, None a folder, text a symbolic link, and a dict sets any of a header's fields."""
    return tar_of(*(_member(name, content) for name, content in files.items()), mode=mode).getvalue()


def _member(name, content):
    if content is None:
        return name, None, {"type": tarfile.DIRTYPE, "mode": 0o755}
    if isinstance(content, str):
        return name, None, {"type": tarfile.SYMTYPE, "linkname": content}
    return (name, None, content) if isinstance(content, dict) else (name, content, {})


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def descriptor(kind, data, **more):
    return {
        "mediaType": f"application/vnd.oci.image.{kind}",
        "digest": digest(data),
        "size": len(data),
        **more,
    }


@dataclass
class Handmade:
    """An image of uncompressed `layers`, which are sent as `pack` makes them."""

    layers: list
    settings: dict = field(default_factory=dict)
    pack: object = gzip.compress
    architecture: str = architecture()

    def __post_init__(self):
        rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in self.layers]}
        config = {"os": "linux", "architecture": self.architecture, "config": self.settings, "rootfs": rootfs}
        self.config = json.dumps(config).encode()
        self.blobs = [self.pack(layer) for layer in self.layers]

    @property
    def manifest(self):
        layers = [descriptor("layer.v1.tar+gzip", blob) for blob in self.blobs]
        config = descriptor("config.v1+json", self.config)
        return json.dumps({"schemaVersion": 2, "config": config, "layers": layers}).encode()

    def saved(self, *names):
        """As `docker save` writes it."""
        layers = {f"{number}/layer.tar": blob for number, blob in enumerate(self.blobs)}
        listing = [{"Config": "config.json", "RepoTags": names or None, "Layers": list(layers)}]
        return tar({**layers, "config.json": self.config, "manifest.json": json.dumps(listing).encode()})


def fresh_layer(files):
    """A layer that no cache has seen."""
    return tar({**files, "fresh": uuid.uuid4().hex.encode()})


def fresh_name():
    return f"test-{uuid.uuid4().hex[:12]}"
