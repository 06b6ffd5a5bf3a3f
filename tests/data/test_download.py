"""Against a stand-in for Hugging Face on loopback."""

import hashlib
import http.server
import shutil
import sys
import threading
import types

import pytest
from helpers import TINY

from nnr_jax.config.loading import load_config
from nnr_jax.data import mind, synthetic
from nnr_jax.data.sources import Sources


@pytest.fixture
def hub(tmp_path, monkeypatch):
    state = types.SimpleNamespace(files={}, requests=[], gated=False)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            state.requests.append(self.path)
            content = b"" if state.gated else state.files.get(self.path, b"")
            self.send_response(401 if state.gated else 200 if content else 404)
            self.send_header("X-Error-Code", "GatedRepo" if state.gated else "")
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    state.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=state.server.serve_forever, daemon=True).start()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{state.server.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("NNR_JAX_CACHE", str(tmp_path / "cache"))
    yield state
    state.server.shutdown()
    state.server.server_close()


def test_shipped_configs_find_what_was_downloaded(hub, command, tmp_path):
    root = synthetic.cached(TINY)
    for name, split in (("train", "train"), ("dev", "test")):
        shutil.make_archive(tmp_path / name, "zip", root / split)
        address = f"/datasets/yjw1029/MIND/resolve/main/MINDsmall_{name}.zip"
        hub.files[address] = (tmp_path / f"{name}.zip").read_bytes()
    hub.files["/stanfordnlp/glove/resolve/main/glove.840B.300d.zip"] = b"glove"
    assert command("download", "mind-small", "--accept-licence")[0] == 0
    assert command("download", "glove")[0] == 0
    sources = Sources.find(load_config("nrms").data)
    assert sources.fingerprints()["test"] == [mind.fingerprints(root / "test")]
    assert sources.word_vectors.read_bytes() == b"glove"
    hub.requests.clear()
    assert command("download", "glove")[0] == 0
    assert not hub.requests


def test_nothing_is_fetched_until_the_licence_is_accepted(hub, command, monkeypatch):
    status, _, errors = command("download", "mind-large")
    assert status == 2
    assert "non-commercial" in errors and "--accept-licence" in errors
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    for answer, fetched in (("", False), ("y", True)):
        monkeypatch.setattr("builtins.input", lambda _, answer=answer: answer)
        command("download", "mind-large")
        assert any("MINDlarge" in request for request in hub.requests) == fetched


def test_a_gated_source_says_how_to_get_in(hub, command):
    hub.gated = True
    status, _, errors = command("download", "mind-small", "--accept-licence")
    assert status == 2
    assert "hf auth login" in errors and "put it in" in errors


def test_an_unreachable_source_says_what_else_to_try(hub, command):
    hub.server.shutdown()
    hub.server.server_close()
    status, _, errors = command("download", "glove")
    assert status == 2
    assert "could not fetch" in errors and "HF_ENDPOINT" in errors
