"""The model file: a zip archive of JSON nodes and NumPy arrays."""

import io
import json
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import BinaryIO
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._cache.store import READ_ONLY, CacheOption, open_store
from .._utils.files import write_atomically
from .._utils.introspection import is_skfuse_object
from .._utils.traversal import list_nested_estimators
from .._utils.typing import FilePath
from .allowlist import find_untrusted_names
from .decoder import Decoder
from .format1 import Format1Translator
from .migrations import NewerFileError

FORMAT_VERSION = 2
MAX_MODEL_BYTES = 8_000_000_000  # uncompressed
_MANIFEST_MEMBER = "skfuse.json"
_MODEL_MEMBER = "model.json"
_FORMAT_1_MEMBER = "schema.json"
_RECORDED_PACKAGES = ("skfuse", "scikit-learn", "timm")


def save(model: BaseEstimator, path: FilePath | BinaryIO) -> None:
    """Write a fitted estimator, pipeline or search to one file, with all its weights.

    skfuse's estimators are stored without training samples, lesion ids or directory names, and
    with a GPU `device` as "auto". Other estimators are stored unchanged, except for the cache
    directory that scikit-learn's `memory` parameter names.
    An existing file at `path` is replaced atomically, once the new one is complete.

    Parameters
    ----------
    model : estimator
        The fitted model, which is not modified.
    path : path or binary file object
        The file to write, by convention ``*.skfuse``. A file object is left open.

    Warns
    -----
    UserWarning
        If the model uses code that `load` will open only with `trusted`.

    Examples
    --------
    >>> save(search, "model.skfuse")  # doctest: +SKIP
    """
    check_is_fitted(model)
    from .encoder import Encoder  # deferred, because `load` needs none of its imports

    encoder = Encoder()
    try:
        root_node = encoder.encode(model)
    except (RecursionError, TypeError) as error:
        raise ValueError(f"Cannot save a component of the model: {error}.") from error
    total_bytes = sum(array.nbytes for array in encoder.arrays_by_member.values())
    if total_bytes > MAX_MODEL_BYTES:
        raise ValueError(
            f"The model has {total_bytes:,} bytes, above the limit of {MAX_MODEL_BYTES:,}."
        )
    untrusted_names = find_untrusted_names(root_node, trusted=())
    if untrusted_names:
        warnings.warn(
            f"The model uses code that is not on skfuse's allowlist, so {_describe_file(path)} "
            f"will load only with trusted={untrusted_names}, or with --trust on the command line.",
            stacklevel=2,
        )
    _write_archive(path, root_node, encoder.arrays_by_member)


def load(
    path: FilePath | BinaryIO, *, trusted: Sequence[str] = (), cache: CacheOption = READ_ONLY
) -> BaseEstimator:
    """Read a file that `save` wrote. This uses no pickle and needs no network or GPU.

    Parameters
    ----------
    path : path or binary file object
        The file. A file object is left open, and need not be seekable.
    trusted : sequence of str, default=()
        Full names of the classes and functions that the model may use beyond skfuse's
        allowlist. The error lists those that are needed. The file can execute a trusted name.
    cache : bool, path or "read-only", default="read-only"
        The `cache` of every estimator in the model that was saved with caching on. The default,
        "read-only", reads the default cache directory and adds nothing to it. Pass True to refit
        or cross-validate the model without extracting features repeatedly.

    Returns
    -------
    estimator
        The fitted model.

    Raises
    ------
    ValueError
        If the file is damaged, has a newer format, exceeds 8 GB uncompressed, or references
        code that is not trusted.

    Examples
    --------
    >>> load("model.skfuse").predict(["lesion.jpg"])  # doctest: +SKIP
    """
    open_store(cache)  # validates the value
    trusted_names = [trusted] if isinstance(trusted, str) else trusted
    file_description = _describe_file(path)
    with _open_for_reading(path) as model_file:
        with _wrap_load_errors(file_description):
            archive = ZipFile(model_file)
            total_bytes = sum(member.file_size for member in archive.infolist())
        if total_bytes > MAX_MODEL_BYTES:
            raise ValueError(
                f"{file_description} unpacks to {total_bytes:,} bytes, above the limit of "
                f"{MAX_MODEL_BYTES:,}."
            )
        with _wrap_load_errors(file_description):
            root_node = _read_root_node(archive)
            untrusted_names = find_untrusted_names(root_node, trusted_names)
        if untrusted_names:
            raise ValueError(
                f"{file_description} uses code that is not on skfuse's allowlist. If you trust "
                f"it, load with trusted={untrusted_names}, or pass each name to --trust."
            )
        with _wrap_load_errors(file_description):
            model = Decoder(archive).decode(root_node)
            if not hasattr(model, "fit"):
                raise TypeError(f"Expected an estimator; got {type(model).__name__}.")
    for estimator in list_nested_estimators(model):
        if is_skfuse_object(estimator) and vars(estimator).get("cache"):
            estimator.cache = cache
    return model


def _describe_file(path: FilePath | BinaryIO) -> str:
    """Return the quoted path or, for a file object that has none, its type."""
    name = path if isinstance(path, str | os.PathLike) else getattr(path, "name", None)
    return f"'{name}'" if isinstance(name, str | os.PathLike) else f"<{type(path).__name__}>"


def _open_for_reading(path: FilePath | BinaryIO) -> AbstractContextManager[BinaryIO]:
    if isinstance(path, str | os.PathLike):
        return Path(path).open("rb")
    _check_file_object(path, "read")
    if hasattr(path, "seekable") and path.seekable():
        return nullcontext(path)
    return io.BytesIO(path.read())  # a zip archive's directory is at its end


def _open_for_writing(path: FilePath | BinaryIO) -> AbstractContextManager[BinaryIO]:
    if isinstance(path, str | os.PathLike):
        return write_atomically(path)
    _check_file_object(path, "write")
    return nullcontext(path)


def _check_file_object(file: object, method_name: str) -> None:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method_name):
        raise TypeError(
            "path must be a path or a binary file object, such as io.BytesIO; got "
            f"{type(file).__name__}."
        )


def _write_archive(
    path: FilePath | BinaryIO, root_node: object, arrays_by_member: dict[str, np.ndarray]
) -> None:
    package_versions = {name: version(name) for name in _RECORDED_PACKAGES}
    manifest = {"format": FORMAT_VERSION, "versions": package_versions}
    with _open_for_writing(path) as model_file, ZipFile(model_file, "w") as archive:
        archive.writestr(_MANIFEST_MEMBER, json.dumps(manifest))
        archive.writestr(_MODEL_MEMBER, json.dumps(root_node), ZIP_DEFLATED, compresslevel=1)
        for member_name, array in arrays_by_member.items():
            with archive.open(member_name, "w", force_zip64=array.nbytes > 2**30) as member_file:
                np.lib.format.write_array(member_file, array, allow_pickle=False)


def _read_root_node(archive: ZipFile) -> object:
    format_version = json.loads(archive.read(_MANIFEST_MEMBER))["format"]
    if format_version > FORMAT_VERSION:
        raise NewerFileError
    if format_version == 1:
        return Format1Translator().translate_node(json.loads(archive.read(_FORMAT_1_MEMBER)))
    return json.loads(archive.read(_MODEL_MEMBER))


@contextmanager
def _wrap_load_errors(file_description: str) -> Iterator[None]:
    """Convert any exception that an invalid file causes to a one-line ValueError."""
    try:
        yield
    except NewerFileError:
        raise ValueError(
            f"{file_description} was saved by a newer release; upgrade skfuse."
        ) from None
    except ImportError as error:
        raise ValueError(
            f"{file_description} needs code that is not installed: {error}."
        ) from error
    except Exception as error:
        message = f"{file_description} is damaged, or is not a model that skfuse saved."
        raise ValueError(message) from error
