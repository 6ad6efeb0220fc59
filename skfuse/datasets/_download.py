"""Download one file, and keep it only if it is the expected archive or table."""

import hashlib
import html
import json
import re
import textwrap
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from .._utils.files import write_atomically

_RETRY_DELAYS_SECONDS = (1, 4, 15)
_RETRYABLE_STATUS_CODES = (408, 429, 500, 502, 503, 504)
_PREFIX_BYTES = 65_536
_MAX_MESSAGE_LENGTH = 500
_HTML_XML_OR_JSON = re.compile(r"\s*[<{\[]")
_IMAGE_ID = re.compile(r"image.?id|ISIC_\d", re.IGNORECASE)
_MARKUP = re.compile(r"<(script|style)\b.*?(</\1>|\Z)|<[^>]*>", re.DOTALL | re.IGNORECASE)


class _UnexpectedContentError(ValueError):
    """The server reported success but sent other content, such as a login page."""


def download_file(url: str, expected_md5: str, path: Path) -> None:
    """Download `url` to `path`, retrying transient errors.

    Without `expected_md5`, the file must be a label table. The OSError of a failed download
    includes the server's message.
    """
    for retry_delay in (*_RETRY_DELAYS_SECONDS, None):
        try:
            _download_once(url, expected_md5, path)
        except (OSError, ValueError) as error:
            if retry_delay is None or not _is_transient(error):
                cause = _describe_error(error)
                raise OSError(f"Cannot download {path.name} from {url}: {cause}") from error
            time.sleep(retry_delay)
        else:
            return


def is_label_table(path: Path) -> bool:
    """Return whether `path` is a text table of image ids, which a user may have edited."""
    if not path.is_file():
        return False
    text = _read_prefix(path)
    return not _HTML_XML_OR_JSON.match(text) and bool(_IMAGE_ID.search(text))


def compute_md5(path: Path) -> str:
    """Return the MD5 checksum of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _download_once(url: str, expected_md5: str, path: Path) -> None:
    import pooch

    # Dataverse may reject the default user agent of the requests library.
    headers = {"User-Agent": f"skfuse/{version('skfuse')}"}
    downloader = pooch.HTTPDownloader(progressbar=True, headers=headers)
    with write_atomically(path) as file:
        downloader(url, file, None)
        file.flush()
        _check_content(Path(file.name), expected_md5)


def _check_content(path: Path, expected_md5: str) -> None:
    actual_md5 = compute_md5(path)
    if actual_md5 == expected_md5:
        return
    text = _read_prefix(path)
    is_zip_archive = text.startswith("PK")
    if not (is_zip_archive or is_label_table(path)):
        message = _extract_message(text)
        raise _UnexpectedContentError(f"instead of the file, the server sent {message!r}.")
    if expected_md5:
        raise ValueError(f"expected the MD5 checksum {expected_md5}, got {actual_md5}.")
    if is_zip_archive:
        raise _UnexpectedContentError("expected a label table, got a zip archive.")


def _is_transient(error: OSError | ValueError) -> bool:
    is_disk_error = getattr(error, "errno", None) is not None
    if is_disk_error or isinstance(error, _UnexpectedContentError):
        return False
    response = getattr(error, "response", None)
    return response is None or response.status_code in _RETRYABLE_STATUS_CODES


def _describe_error(error: OSError | ValueError) -> str:
    response = getattr(error, "response", None)
    if response is None:
        return str(error)
    body = b""
    with response, suppress(OSError):  # the status alone is reported if the body is unreadable
        for chunk in response.iter_content(_PREFIX_BYTES):
            body += chunk
            if len(body) >= _PREFIX_BYTES:
                break
    status = f"HTTP {response.status_code} {response.reason}"
    message = _extract_message(_decode_text(body))
    return f"{status}: {message!r}." if message else f"{status}."


def _extract_message(body: str) -> str:
    """Return Dataverse's JSON message, or else the body's text without markup."""
    try:
        message = str(json.loads(body)["message"])
    except KeyError, TypeError, ValueError:
        message = html.unescape(_MARKUP.sub(" ", body))
    return textwrap.shorten(message, _MAX_MESSAGE_LENGTH)


def _read_prefix(path: Path) -> str:
    with path.open("rb") as file:
        return _decode_text(file.read(_PREFIX_BYTES))


def _decode_text(content: bytes) -> str:
    """Decode UTF-8, or the ASCII characters of UTF-16."""
    return content.replace(b"\0", b"").decode("utf-8-sig", errors="ignore")
