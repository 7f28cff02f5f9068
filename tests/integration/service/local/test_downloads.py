"""The real package clients against a mirror of the test's own, which can stall or be empty."""

import hashlib
import io
import json
import random
import subprocess
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from turnlog.service.local import LocalServerError
from turnlog.service.local.conda import conda_environment, java_environment
from turnlog.service.local.conda_install import choose_channel
from turnlog.service.local.opensearch import OpenSearchNode, fetch_opensearch

PAYLOAD = random.Random(0).randbytes(200_000)


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested.append(self.path)
        body = self.server.files.get(self.path, b"")
        self.send_response(200 if body else 404)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        if self.path.endswith(".tar.bz2") and not self.server.healthy.is_set():
            self.wfile.write(body[: len(body) // 2])
            self.server.stalled.set()
            self.server.healthy.wait(60)
        else:
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror():
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.files, server.requested = {}, []
        server.stalled, server.healthy = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.healthy.set()
        server.shutdown()


@pytest.fixture
def conda_mirror(mirror, tmp_path, monkeypatch):
    """An empty cache, and conda settings that lead to a channel with the one package `sample`."""
    index = {"name": "sample", "version": "1", "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}
    paths = {"paths_version": 1, "paths": [{"_path": "payload", "path_type": "hardlink"}]}
    members = {"info/index.json": json.dumps(index).encode(), "info/paths.json": json.dumps(paths).encode()}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:bz2") as archive:
        for name, content in {**members, "payload": PAYLOAD}.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    package = buffer.getvalue()
    listing = {"sample-1-0.tar.bz2": {**index, "size": len(package), "sha256": hashlib.sha256(package).hexdigest()}}
    mirror.files["/conda-forge/noarch/sample-1-0.tar.bz2"] = package
    mirror.files["/conda-forge/noarch/repodata.json"] = json.dumps({"packages": listing}).encode()
    (tmp_path / ".condarc").write_text(f"channel_alias: {mirror.url}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TURNLOG_CACHE", str(tmp_path / "cache"))
    for variable in ("CONDARC", "CONDA_CHANNEL_ALIAS"):
        monkeypatch.delenv(variable, raising=False)
    return mirror


def test_an_interrupted_download_recovers_and_is_then_cached(conda_mirror):
    fetch = "from turnlog.service.local.conda import conda_environment; conda_environment('sample=1')"
    with subprocess.Popen([sys.executable, "-c", fetch]) as first_try:
        stalled = conda_mirror.stalled.wait(60)
        first_try.kill()
    assert stalled
    conda_mirror.healthy.set()

    assert (conda_environment("sample=1") / "payload").read_bytes() == PAYLOAD
    conda_mirror.requested.clear()
    conda_environment("sample=1")
    assert conda_mirror.requested == []


def test_a_failed_download_names_the_package_and_the_remedy(conda_mirror):
    with pytest.raises(LocalServerError, match=r"(?s)Could not fetch sample=2.*No candidates.*mirror.*sample-2\.log"):
        conda_environment("sample=2")


@pytest.mark.parametrize(
    ("settings", "channel"),
    [
        ({"channels": ["defaults", "conda-forge"]}, "conda-forge"),
        ({"channels": ["https://mirror.test/conda-forge/"]}, "https://mirror.test/conda-forge"),
        ({"custom_channels": {"conda-forge": "https://mirror.test/"}}, "https://mirror.test/conda-forge"),
        ({"mirrored_channels": {"conda-forge": ["https://mirror.test/forge"]}}, "https://mirror.test/forge"),
    ],
)
def test_conda_settings_choose_the_channel(settings, channel):
    assert choose_channel(settings) == channel


def test_opensearch_goes_without_knn_when_the_maven_mirror_lacks_it(mirror, tmp_path, monkeypatch, capsys):
    for entry in (java_environment(), fetch_opensearch().parents[1]):
        (tmp_path / entry.name).symlink_to(entry)
    (tmp_path / ".m2").mkdir()
    (tmp_path / ".m2" / "settings.xml").write_text(
        f"<settings><mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>{mirror.url}</url></mirror></mirrors></settings>"
    )
    monkeypatch.setenv("MAVEN_OPTS", f"-Duser.home={tmp_path}")
    monkeypatch.setenv("TURNLOG_CACHE", str(tmp_path))
    node = OpenSearchNode(tmp_path / "node")

    assert [node.fetch()[1], node.fetch()[1]] == [None, None]
    assert mirror.requested
    assert capsys.readouterr().err.count("without its k-NN plugin") == 1
