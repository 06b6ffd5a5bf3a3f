"""Against a stand-in for Hugging Face on loopback."""

import hashlib
import http.server
import shutil
import threading
import types

import pytest
from mind_files import TINY

from nnr_jax.data import synthetic
from nnr_jax.data.data import Data
from nnr_jax.data.download import download
from nnr_jax.data.readers import fingerprints
from nnr_jax.errors import InputError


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


def test_the_default_settings_find_what_was_downloaded(hub, tmp_path):
    root = synthetic.cached(TINY)
    for name, split in (("train", "train"), ("dev", "test")):
        shutil.make_archive(tmp_path / name, "zip", root / split)
        address = f"/datasets/yjw1029/MIND/resolve/main/MINDsmall_{name}.zip"
        hub.files[address] = (tmp_path / f"{name}.zip").read_bytes()
    hub.files["/stanfordnlp/glove/resolve/main/glove.840B.300d.zip"] = b"glove"
    download("mind-small", accept_licence=True)
    assert Data.find({}).lacks_glove
    assert not Data.find({"word_vectors": None}).lacks_glove
    assert not Data.find({"train": root / "train"}).lacks_glove
    download("glove")
    data = Data.find({})
    assert not data.lacks_glove
    assert data.fingerprints["test"] == [fingerprints(root / "test")]
    assert data.word_vectors.read_bytes() == b"glove"
    hub.requests.clear()
    download("glove")
    assert not hub.requests


def test_nothing_is_fetched_until_the_licence_is_accepted(hub, command, monkeypatch):
    status, _, errors = command("download", "mind-large")
    assert status == 2
    assert "non-commercial" in errors and "--accept-licence" in errors
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    for answer, fetched in (("", False), ("y", True)):
        monkeypatch.setattr("builtins.input", lambda _, answer=answer: answer)
        command("download", "mind-large")
        assert any("MINDlarge" in request for request in hub.requests) == fetched


def test_a_gated_source_says_how_to_get_in(hub):
    hub.gated = True
    with pytest.raises(InputError, match=r"hf auth login.*put it in"):
        download("mind-small", accept_licence=True)


def test_an_unreachable_source_says_what_else_to_try(hub, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)  # The client waits between its attempts.
    hub.server.shutdown()
    hub.server.server_close()
    with pytest.raises(InputError, match=r"could not fetch.*HF_ENDPOINT"):
        download("glove")
