"""Reading one repository of an OCI registry."""

import base64
import io
import re
import threading
from collections.abc import Callable
from typing import IO

import httpx

from runner.sandbox.image.bases import CorruptImage
from runner.sandbox.image.downloads import DownloadError, digest_of, download, retrying, shown
from runner.sandbox.image.references import HUB, Reference, architecture
from runner.sandbox.native.images.credentials import IDENTITY_TOKEN, credentials
from runner.sandbox.native.images.oci import DOCUMENT_BYTES, Descriptor, Manifest, parse
from runner.sandbox.protocol import BuildError

_ACCEPT = ", ".join(
    [
        "application/vnd.oci.image.index.v1+json",
        "application/vnd.oci.image.manifest.v1+json",
        "application/vnd.docker.distribution.manifest.list.v2+json",
        "application/vnd.docker.distribution.manifest.v2+json",
    ]
)
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")
_DEEPEST_LIST = 4


class Registry:
    def __init__(self, client: httpx.Client, reference: Reference, check: Callable[[], object]) -> None:
        self._client, self._reference, self._check = client, reference, check
        host = "registry-1.docker.io" if reference.registry == HUB else reference.registry
        self._scheme = "http" if _LOOPBACK.fullmatch(host) and not self._speaks_tls(host) else "https"
        self._url = f"{self._scheme}://{host}/v2/{reference.repository}"
        self._authorization: dict[str, str] = {}
        self._logging_in = threading.Lock()

    def _speaks_tls(self, host: str) -> bool:
        try:
            self._client.get(f"https://{host}/v2/", timeout=2, follow_redirects=False)
        except httpx.HTTPError:
            return False
        return True

    def manifest(self) -> Manifest:
        """The manifest for this machine's platform."""
        digest = self._reference.digest
        for _ in range(_DEEPEST_LIST):
            file = io.BytesIO()
            self._get(f"manifests/{digest or self._reference.tag}", file, digest, DOCUMENT_BYTES)
            manifest = parse(Manifest, file.read(), f"The manifest of {self._reference}")
            if manifest.manifests is None:
                return manifest
            ours = [each.digest for each in manifest.manifests if each.platform.is_ours]
            if not ours:
                offered = ", ".join(sorted({str(each.platform) for each in manifest.manifests})) or "nothing"
                raise BuildError(f"it has no image for linux/{architecture()}, only for {offered}.")
            digest = ours[0]
        raise CorruptImage(f"{self._reference} is damaged: its lists of manifests never reach an image.")

    def blob(
        self, blob: Descriptor, file: IO[bytes], received: Callable[[int], object] = lambda _: None
    ) -> None:
        self._get(f"blobs/{blob.digest}", file, blob.digest, blob.size, received)

    def _get(
        self,
        path: str,
        file: IO[bytes],
        digest: str,
        most: int,
        received: Callable[[int], object] = lambda _: None,
    ) -> None:
        def watch(size: int) -> None:
            self._check()
            if size > most:
                raise CorruptImage(f"{self._reference} is damaged: {path} is over its {most:,} bytes.")
            received(size)

        url = f"{self._url}/{path}"
        try:
            download(self._client, url, file, watch, {"Accept": _ACCEPT, **self._authorization})
        except DownloadError as error:
            if error.status != 401:
                raise
            # Tokens expire, so any request may be the one that has to log in.
            with self._logging_in:
                self._authorization = {"Authorization": self._log_in(error)}
            download(self._client, url, file, watch, {"Accept": _ACCEPT, **self._authorization})
        if digest and digest != digest_of(file):
            raise CorruptImage(f"{self._reference} is damaged: {path} does not match its digest.")

    def _log_in(self, refusal: DownloadError) -> str:
        # Where a redirect led has no right to ask for the registry's password.
        if not refusal.answered_by.startswith(self._url):
            raise refusal
        scheme, _, rest = refusal.headers.get("WWW-Authenticate", "").partition(" ")
        login = credentials(self._reference.registry)
        if scheme.lower() == "basic" and login:
            return f"Basic {base64.b64encode(':'.join(login).encode()).decode()}"
        challenge = {
            k.lower(): quoted or bare for k, quoted, bare in re.findall(r'(\w+)=(?:"(.*?)"|([^,\s]*))', rest)
        }
        if scheme.lower() != "bearer" or "realm" not in challenge:
            raise refusal
        return f"Bearer {retrying(lambda: self._token(challenge, login), self._check)}"

    def _token(self, challenge: dict[str, str], login: tuple[str, str] | None) -> str:
        realm = challenge["realm"]
        if not realm.startswith(("https://", f"{self._scheme}://")):
            raise BuildError(f"the registry asks to log in at {shown(realm)}, which is not encrypted.")
        query = {
            "service": challenge.get("service", ""),
            "scope": f"repository:{self._reference.repository}:pull",
        }
        try:
            if login and login[0] == IDENTITY_TOKEN:
                form = {
                    **query,
                    "grant_type": "refresh_token",
                    "refresh_token": login[1],
                    "client_id": "runner",
                }
                response = self._client.post(realm, data=form, follow_redirects=False)
            else:
                response = self._client.get(httpx.URL(realm).copy_merge_params(query), auth=login)
            if not response.is_success:
                raise DownloadError.refusal(realm, response)
            answer = response.json()
            return str(answer.get("token") or answer["access_token"])
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise DownloadError.of(realm, error) from None
        except (ValueError, KeyError, AttributeError) as error:
            raise BuildError(f"{shown(realm)} gave no token ({type(error).__name__}).") from None
