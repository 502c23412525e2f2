import os

import pytest

from runner.sandbox.image.host_settings import CA_BUNDLE, apt_proxies, build_settings, ca_settings
from tests.support.bundles import write_files


@pytest.fixture(autouse=True)
def bare_host(monkeypatch):
    monkeypatch.setattr(os, "environ", {"PIP_CONFIG_FILE": os.devnull})


def test_proxies_and_indexes_pass_and_nothing_else():
    os.environ.update(HTTPS_PROXY="http://me:p%40ssword@proxy.test", PIP_FIND_LINKS="/wheels", API_KEY="k")
    settings = build_settings()
    assert settings.variables["https_proxy"] == settings.variables["HTTPS_PROXY"] == os.environ["HTTPS_PROXY"]
    assert {"PIP_FIND_LINKS", "API_KEY"}.isdisjoint(settings.variables)
    assert {"p%40ssword", "p@ssword"} <= set(settings.secrets)


def test_pips_file_gives_its_index_and_the_variable_wins(tmp_path):
    write_files(tmp_path, {"pip.conf": "[global]\nindex-url = https://a.test\nfind-links = /wheels\n"})
    os.environ["PIP_CONFIG_FILE"] = str(tmp_path / "pip.conf")
    assert build_settings().variables["PIP_INDEX_URL"] == "https://a.test"
    assert "PIP_FIND_LINKS" not in build_settings().variables
    os.environ["PIP_INDEX_URL"] = "https://b.test"
    assert build_settings().variables["PIP_INDEX_URL"] == "https://b.test"


def test_only_certificates_leave_a_named_bundle(tmp_path):
    certificate = b"-----BEGIN CERTIFICATE-----\nQUJD\n-----END CERTIFICATE-----"
    key = b"-----BEGIN PRIVATE KEY-----\nREVG\n-----END PRIVATE KEY-----\n"
    (tmp_path / "own.pem").write_bytes(key + certificate)
    os.environ["NODE_EXTRA_CA_CERTS"] = str(tmp_path / "own.pem")
    settings = ca_settings()
    assert settings.variables["PIP_CERT"] == CA_BUNDLE
    assert certificate in settings.files[CA_BUNDLE]
    assert b"PRIVATE" not in settings.files[CA_BUNDLE]
    assert settings.files[CA_BUNDLE].count(b"BEGIN") > 1


def test_apts_proxy(tmp_path):
    text = '// Acquire::https::Proxy "http://old.test";\nAcquire::http::Proxy "http://cache.test:3142";\n'
    assert apt_proxies(write_files(tmp_path, {"apt.conf.d/01proxy": text})) == {
        "http": "http://cache.test:3142"
    }
