"""The container: an uncompressed zip of one JSON document and its arrays, as raw float64."""

import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ....errors import SymlimitsError

FORMAT = 2
MAX_DOCUMENT_BYTES = 2**26
_DOCUMENT = "symlimits.json"

FilePath = str | bytes | os.PathLike
Json = Any  # lists, dicts, text and numbers, and here arrays too. A file may hold any of them


class MissingFile(SymlimitsError, FileNotFoundError):
    """It is a FileNotFoundError, as from `open`, and bad input."""


class _ForeignFile(SymlimitsError):
    """The file may be sound, but it is not for this release."""


def _as_path(path: FilePath) -> Path:
    if not isinstance(path, FilePath):
        raise SymlimitsError(f"A path is a string or a pathlib.Path, not {type(path).__name__}.")
    return Path(os.fsdecode(path))


def write_archive(path: FilePath, document: Json) -> None:
    """Writes so that the path holds the old file or the whole new one, whatever happens."""
    arrays: list[np.ndarray] = []

    def reference(array: np.ndarray | np.generic) -> Json:
        if isinstance(array, np.generic):
            return array.item()
        arrays.append(np.asarray(array, dtype="<f8"))
        return {"$array": len(arrays) - 1, "shape": array.shape}

    text = json.dumps({"format": FORMAT, **document}, default=reference).encode()
    if len(text) > MAX_DOCUMENT_BYTES:
        raise SymlimitsError(f"The declaration is past the limit of {MAX_DOCUMENT_BYTES:,} bytes.")
    target = _as_path(path).resolve()
    if not target.parent.is_dir():
        raise MissingFile(f"Cannot save to {path!s}: there is no folder {target.parent}.")
    if target.exists() and not target.is_file():
        raise SymlimitsError(f"Cannot save to {path!s}: it is a folder or a device. Name a file.")
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as folder:
        with open(draft := Path(folder, "draft"), "wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)
                for number, array in enumerate(arrays):
                    archive.writestr(zipfile.ZipInfo(f"arrays/{number}"), array.tobytes())
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)


@contextmanager
def read_archive(path: FilePath) -> Iterator[Json]:
    """Gives the document. Whatever the block then trips over is reported as damage to the file."""
    source = _as_path(path)
    if not source.is_file():
        raise MissingFile(f"There is no file {source}.")
    with open(source, "rb") as file:
        try:
            zipped = zipfile.ZipFile(file) if file.read(2) == b"PK" else None
            if zipped is None or _DOCUMENT not in zipped.namelist():
                raise _ForeignFile(f"{source} is not a file that Fit.save wrote.")
            yield _document(zipped, source)
        except _ForeignFile:
            raise
        except Exception as error:
            why = f"it lacks {error}" if type(error) is KeyError else str(error)[:300]
            raise SymlimitsError(f"{source} is damaged, and cannot be loaded: {why}") from error


def _document(archive: zipfile.ZipFile, source: Path) -> Json:
    # Nothing is compressed and nothing is read twice, so memory is bounded by the file's size.
    unread = {info.filename: info for info in archive.infolist()}
    if any(info.compress_type != zipfile.ZIP_STORED for info in unread.values()):
        raise ValueError("it is compressed.")
    too_long = sum(info.file_size for info in unread.values()) > source.stat().st_size
    if too_long or unread[_DOCUMENT].file_size > MAX_DOCUMENT_BYTES:
        raise ValueError("its parts are past the size limit.")

    def with_arrays(item: Json) -> Json:
        if "$array" not in item:
            return item
        numbers = np.frombuffer(archive.read(unread.pop(f"arrays/{item['$array']:d}")), "<f8")
        return numbers.astype(float).reshape(item["shape"])

    found = json.loads(text := archive.read(_DOCUMENT))["format"]
    if type(found) is not int or found < 1:
        raise ValueError(f"its format is {found!r}.")
    if found > FORMAT:
        raise _ForeignFile(
            f"{source} has format {found}, from a newer version of symlimits. This one reads up "
            f"to format {FORMAT}: upgrade it."
        )
    return json.loads(text, object_hook=with_arrays)
