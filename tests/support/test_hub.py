"""The real client, against a small hub on this machine."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from vggd_ns import VggdError
from vggd_ns.support import hub

PINNED = "timm/vgg16.tv_in1k"
REFUSALS = {
    "gated": (401, "GatedRepo"),
    "misspelt": (401, "RepoNotFound"),
    "empty": (404, "EntryNotFound"),
    "blocked": (403, None),
}


class Hub(BaseHTTPRequestHandler):
    """A file holds the revision that was asked for."""

    def do_HEAD(self):
        _, _, name, _, revision, _ = self.path.split("?")[0].split("/")
        status, code = REFUSALS.get(name, (200, None))
        self.send_response(status)
        if code:
            self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", "a" * 40 if revision == "main" else revision)
        self.send_header("ETag", hashlib.sha1(self.path.encode()).hexdigest())
        self.send_header("Content-Length", str(len(revision)))
        self.end_headers()
        return revision

    def do_GET(self):
        content = self.do_HEAD().encode()
        self.wfile.write(b"" if "/cut/" in self.path else content)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def local_hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield
        server.shutdown()


def fetch(source):
    return hub.fetch(source, "model.safetensors", "Or use a copy.")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gated", "is gated"), ("misspelt", "no such repository"), ("empty", "no such file"), ("blocked", "HTTP 403")],
)
def test_each_refusal_has_its_own_cause(name, cause):
    with pytest.raises(VggdError, match=f"huggingface.co/someone/{name}: .*{cause}.*Or use a copy"):
        fetch(f"someone/{name}")


def test_a_download_that_breaks_is_not_called_offline(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    with pytest.raises(VggdError, match="broke off") as refusal:
        fetch("someone/cut")
    assert "offline" not in str(refusal.value)


def test_named_weights_are_pinned_and_once_fetched_serve_offline(monkeypatch):
    expected = [hub.REVISIONS[PINNED], "main"]
    assert [fetch(source).read_text() for source in (PINNED, "someone/model")] == expected
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert [fetch(source).read_text() for source in (PINNED, "someone/model")] == expected
    with pytest.raises(VggdError, match=r"offline.*vggd setup"):
        fetch("someone/other")
