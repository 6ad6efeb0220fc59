import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest

from skfuse._torch import backbones


class ErrorHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        status, headers = self.server.response
        self.send_response(status)
        for name, value in {"Content-Length": "0", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    do_GET = do_HEAD

    def log_message(self, *arguments):
        """Keep requests out of the test output."""


@pytest.fixture
def hub_server(monkeypatch, tmp_path):
    """A loopback server that returns `response` to each request of the real Hub client."""
    with HTTPServer(("127.0.0.1", 0), ErrorHandler) as server:
        download = partial(
            huggingface_hub.hf_hub_download,
            endpoint=f"http://127.0.0.1:{server.server_port}",
            cache_dir=tmp_path,
            token=False,
        )
        monkeypatch.setattr(backbones, "hf_hub_download", download)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 10)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("status", "error_code", "message"),
    [
        (401, "GatedRepo", "Access to model lab/skin is restricted."),
        (403, "GatedRepo", "Your request is awaiting a review."),
        (404, "RepoNotFound", "No repository is called lab/skin."),
        (403, "", "This token cannot read gated repositories."),
        (451, "", "The model is unavailable in your region."),
    ],
)
def test_download_error_quotes_the_server(hub_server, status, error_code, message):
    hub_server.response = status, {"X-Error-Code": error_code, "X-Error-Message": message}
    with pytest.raises(OSError, match="Cannot download the model") as raised:
        backbones.get_weights_file("hf-hub:lab/skin", None)
    assert message in str(raised.value)


def test_gated_model_error_explains_how_to_log_in(hub_server):
    hub_server.response = 401, {"X-Error-Code": "GatedRepo"}
    with pytest.raises(OSError, match="hf auth login"):
        backbones.find_backbone("hf-hub:lab/skin")


def test_repository_without_weights_raises_file_not_found(hub_server):
    hub_server.response = 404, {"X-Error-Code": "EntryNotFound"}
    with pytest.raises(FileNotFoundError, match="none of the files"):
        backbones.get_weights_file("hf-hub:lab/skin", None)
