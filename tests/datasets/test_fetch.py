import hashlib
import io
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from skfuse.datasets import _download, _fetch, fetch_ham10000, fetch_isic2017

LOGIN_PAGE = b"<html><script>var image_id;</script><h1>Sign in &amp; continue</h1></html>"
LABEL_TABLE = b"image_id,melanoma,seborrheic_keratosis\nISIC_1,1.0,0.0\n"


def make_archive(member_name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(member_name, "pixels")
    return buffer.getvalue()


def compute_md5(content):
    return hashlib.md5(content).hexdigest()


def fetch_file(server, directory, name, expected_md5=""):
    _fetch.fetch_files(directory, server.url, {name: _fetch.RemoteFile(name, expected_md5)}, "")


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.removeprefix("/")
        self.server.requested_paths.append(name)
        if not self.headers["User-Agent"].startswith("skfuse/"):
            return self.send_error(403)
        if self.server.error_statuses:
            return self.send_error(self.server.error_statuses.pop())
        content = self.server.files[name]
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[:-5] if name == self.server.truncated_path else content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(_download, "_RETRY_DELAYS_SECONDS", (0, 0))
    with HTTPServer(("127.0.0.1", 0), RequestHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requested_paths = []
        server.truncated_path = None
        server.error_statuses = []
        server.status = 200
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_ham10000_resumes_after_truncation_and_checksum_errors(
    server, tmp_path, monkeypatch, capsys
):
    table = b"lesion_id,image_id,dx\nA,ISIC_1,mel\nB,ISIC_2,nv\n"
    contents = [
        table,
        *map(make_archive, ["ISIC_1.jpg", "ISIC_2.jpg", "m/ISIC_1_segmentation.png"]),
    ]
    server.files = {}
    for (name, remote_file), content in zip(_fetch.HAM10000_FILES.items(), contents, strict=True):
        monkeypatch.setitem(
            _fetch.HAM10000_FILES, name, remote_file._replace(md5=compute_md5(content))
        )
        server.files[remote_file.url_path] = content
    server.truncated_path = "3172584"
    with pytest.raises(OSError, match="part_2"):
        fetch_ham10000(tmp_path, url=server.url)
    server.truncated_path = None
    server.files["3172584"] = make_archive("other.jpg")
    with pytest.raises(OSError, match=r"part_2.*MD5"):
        fetch_ham10000(tmp_path, url=server.url)
    server.files["3172584"] = contents[2]
    assert list(fetch_ham10000(tmp_path, url=server.url).target) == ["mel", "nv"]
    assert "CC BY-NC" in capsys.readouterr().err
    assert server.requested_paths.count("3172585") == 1
    server.requested_paths.clear()
    assert fetch_ham10000(tmp_path, url=server.url).masks[0]
    assert not server.requested_paths


def test_isic2017_does_not_keep_a_truncated_table(server, tmp_path, monkeypatch):
    prefix = "ISIC-2017_Validation"
    images = make_archive(f"{prefix}_Data/ISIC_1.jpg")
    masks = make_archive(f"{prefix}_Part1_GroundTruth/ISIC_1_segmentation.png")
    monkeypatch.setitem(_fetch.ISIC2017_MD5, "val", (compute_md5(images), compute_md5(masks)))
    server.truncated_path = f"{prefix}_Part3_GroundTruth.csv"
    server.files = {
        f"{prefix}_Data.zip": images,
        f"{prefix}_Part1_GroundTruth.zip": masks,
        server.truncated_path: b"image_id,melanoma,seborrheic_keratosis\nISIC_1,0.0,0.0\n",
    }
    with pytest.raises(OSError, match="Part3"):
        fetch_isic2017(tmp_path, "val", url=server.url)
    server.truncated_path = None
    data = fetch_isic2017(tmp_path, "val", url=server.url)
    assert list(data.target) == ["nevus"]
    assert len(data.masks) == 1


def test_download_retries_transient_errors(server, tmp_path):
    server.files = {"t.csv": b"text"}
    server.error_statuses = [503, 429]
    fetch_file(server, tmp_path, "t.csv", compute_md5(b"text"))
    assert (tmp_path / "t.csv").read_text() == "text"
    assert len(server.requested_paths) == 3


@pytest.mark.parametrize(("status", "expected_request_count"), [(503, 3), (404, 1)])
def test_download_stops_after_the_last_retry_or_a_permanent_error(
    server, tmp_path, status, expected_request_count
):
    server.error_statuses = [status] * 5
    with pytest.raises(OSError, match=rf"t\.csv.*{status}"):
        fetch_file(server, tmp_path, "t.csv", compute_md5(b"text"))
    assert len(server.requested_paths) == expected_request_count


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        (b'{"status":"ERROR","message":"A Guestbook is required."}', "'A Guestbook is required.'"),
        (b"<Error><Code>AccessDenied</Code></Error>", "'AccessDenied'"),
        (LOGIN_PAGE, "'Sign in & continue'"),
    ],
)
def test_error_includes_the_server_message(server, tmp_path, body, expected_message):
    server.status = 403
    server.files = {"labels.csv": body}
    with pytest.raises(OSError, match=f"HTTP 403 Forbidden: {expected_message}"):
        fetch_file(server, tmp_path, "labels.csv")


@pytest.mark.parametrize("page", [LOGIN_PAGE, b"Sign in first"])
@pytest.mark.parametrize(
    ("name", "expected_md5"), [("labels.csv", ""), ("a.zip", compute_md5(b"zip"))]
)
def test_login_page_is_reported_and_not_kept(server, tmp_path, name, expected_md5, page):
    server.files = {name: page}
    with pytest.raises(OSError, match="Sign in"):
        fetch_file(server, tmp_path, name, expected_md5)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("existing_content", [LOGIN_PAGE, b""])
def test_invalid_table_is_downloaded_again(server, tmp_path, existing_content):
    (tmp_path / "labels.csv").write_bytes(existing_content)
    server.files = {"labels.csv": LABEL_TABLE}
    fetch_file(server, tmp_path, "labels.csv")
    assert (tmp_path / "labels.csv").read_bytes() == LABEL_TABLE


def test_invalid_archive_is_downloaded_again(server, tmp_path):
    (tmp_path / "a.zip").write_bytes(LOGIN_PAGE)
    server.files = {"a.zip": make_archive("ISIC_1.jpg")}
    fetch_file(server, tmp_path, "a.zip", compute_md5(server.files["a.zip"]))
    assert (tmp_path / "a/ISIC_1.jpg").is_file()


def test_edited_table_is_not_downloaded_again(server, tmp_path):
    (tmp_path / "labels.csv").write_text("image_id;dx\nISIC_1;nv\n", encoding="utf-16")
    fetch_file(server, tmp_path, "labels.csv", compute_md5(LABEL_TABLE))
    assert not server.requested_paths


def test_manually_downloaded_archive_is_extracted_and_kept(server, tmp_path):
    content = make_archive("ISIC_1.jpg")
    (tmp_path / "a.zip").write_bytes(content)
    fetch_file(server, tmp_path, "a.zip", compute_md5(content))
    assert (tmp_path / "a/ISIC_1.jpg").is_file()
    assert (tmp_path / "a.zip").is_file()
