"""The container: an uncompressed zip of one JSON document and its arrays, as raw float64."""

import json
import math
import os
import uuid
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ....errors import SymlimitsError

FORMAT = 2
MAX_DOCUMENT_BYTES = 2**26
_DOCUMENT = "symlimits.json"
_DAMAGE = (zipfile.BadZipFile, EOFError, OSError, MemoryError, RuntimeError, ArithmeticError)
_DAMAGE += (LookupError, TypeError, ValueError, AttributeError)  # type: ignore[assignment]

Result = TypeVar("Result")


class MissingFile(SymlimitsError, FileNotFoundError):
    """A FileNotFoundError, as from `open`, and bad input."""


class _Refused(SymlimitsError):
    """The file is sound, but not for this release."""


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise SymlimitsError(f"A path is a string or a pathlib.Path, not {type(path).__name__}.")
    return Path(os.fsdecode(path))


def write_archive(path: Any, document: dict[str, Any]) -> None:
    """The path holds the old file or the whole new one, whatever happens on the way."""
    from importlib.metadata import PackageNotFoundError, version

    arrays: list[np.ndarray] = []

    def reference(array: Any) -> Any:
        if isinstance(array, np.generic):
            return array.item()
        arrays.append(np.asarray(array, dtype="<f8"))
        return {"$array": len(arrays) - 1, "shape": arrays[-1].shape}

    header: dict[str, Any] = {"format": FORMAT}
    with suppress(PackageNotFoundError):
        header["written_by"] = version("symlimits")
    text = json.dumps({**header, **document}, default=reference).encode()
    if len(text) > MAX_DOCUMENT_BYTES:
        raise SymlimitsError(f"The declaration is past the limit of {MAX_DOCUMENT_BYTES:,} bytes.")
    target = Path(os.path.realpath(_as_path(path)))
    if not target.parent.is_dir():
        raise MissingFile(f"Cannot save to {path}: there is no folder {target.parent}.")
    if target.exists() and not target.is_file():
        raise SymlimitsError(f"Cannot save to {path}: it is a folder or a device. Name a file.")
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with open(draft, "xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)
                for number, array in enumerate(arrays):
                    archive.writestr(zipfile.ZipInfo(f"arrays/{number}"), array.tobytes())
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def read_archive(path: Any, build: Callable[[dict[str, Any]], Result]) -> Result:
    """What `build` makes of the document. Whatever it trips over is damage to the file."""
    source = _as_path(path)
    if not source.is_file():
        raise MissingFile(f"There is no file {source}.")
    with open(source, "rb") as file:
        try:
            if file.read(2) != b"PK":
                raise _Refused(f"{source} is not a file that Fit.save wrote.")
            with zipfile.ZipFile(file) as archive:
                return build(_document(archive, source))
        except _Refused:
            raise
        except _DAMAGE as error:
            why = f"it lacks {error}" if type(error) is KeyError else str(error)[:300]
            raise SymlimitsError(f"{source} is damaged, and cannot be loaded: {why}") from error


def _document(archive: zipfile.ZipFile, source: Path) -> dict[str, Any]:
    if _DOCUMENT not in archive.namelist():
        raise _Refused(f"{source} is not a file that Fit.save wrote.")
    # Nothing is compressed and nothing is read twice, so memory is bounded by the file's size.
    room = source.stat().st_size

    def member(name: str, limit: float = math.inf) -> bytes:
        nonlocal room
        info = archive.getinfo(name)
        room -= info.file_size
        if room < 0 or info.file_size > limit or info.compress_type != zipfile.ZIP_STORED:
            raise ValueError(f"its part {name} is compressed, or past the size limit.")
        return archive.read(info)

    def with_arrays(item: dict[str, Any]) -> Any:
        if "$array" not in item:
            return item
        numbers = np.frombuffer(member(f"arrays/{item['$array']:d}"), dtype="<f8")
        return numbers.astype(float).reshape(item["shape"])

    text = member(_DOCUMENT, MAX_DOCUMENT_BYTES)
    found = json.loads(text)["format"]
    if type(found) is not int or found < 1:
        raise ValueError(f"its format is {found!r}.")
    if found > FORMAT:
        raise _Refused(
            f"{source} has format {found}, from a newer version of symlimits. This one reads up "
            f"to format {FORMAT}: upgrade it."
        )
    return json.loads(text, object_hook=with_arrays)
