"""A package index on loopback, with wheels that hold one module and one program each."""

import io
import zipfile
from contextlib import contextmanager

from tests.support.web import Site, serving

LOOPBACK = 'network_mode = "allowlist"\nallowed_hosts = ["127.0.0.1"]'


def wheel(name, version):
    """Its program prints its version."""
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": f"def main():\n    print({version!r})\n",
        f"{name}/only_{version}.txt": "",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return packed.getvalue()


class _Index(Site):
    def do_GET(self):
        if self.server.down:
            self.answer(b"", 503)
        else:
            super().do_GET()


def wheels(name, versions):
    return {f"{name}-{one}-py3-none-any.whl": wheel(name, one) for one in versions}


@contextmanager
def package_index(files):
    """Serves these wheels. Its `settings` are a task.toml that uses it. Set `down` for an outage."""
    with serving(_Index) as server:
        server.files, server.down = {f"/{name}": content for name, content in files.items()}, False
        for name in files:
            page = f"/{name.partition('-')[0].lower().replace('_', '-')}/"
            link = f'<a href="/{name}">{name}</a>'.encode()
            server.files[page] = server.files.get(page, b"<!DOCTYPE html>") + link
        server.settings = (
            f"[environment]\n{LOOPBACK}\n[environment.env]\n"
            f'PIP_INDEX_URL = "{server.url}"\nPIP_RETRIES = "0"\nPIP_DISABLE_PIP_VERSION_CHECK = "1"\n'
        )
        yield server
