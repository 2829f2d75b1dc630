"""The container of a saved result: an uncompressed zip of one JSON manifest and a .npy member for each array.

docs/reference/file_format.md specifies it, and record.py says how a part of a result writes and reads its fields.
Reading trusts nothing in the file. It unpickles and evaluates nothing, and allocates an array only if its bytes are
there.
"""

import errno
import json
import math
import os
import re
import reprlib
import stat
import struct
import zipfile
from collections.abc import Callable, Mapping
from typing import IO, Any, BinaryIO, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastlap._util.atomic import FilePath, path_text, replacing
from fastlap._util.record import Fields, Record, Singles
from fastlap._util.version import __version__

Result = TypeVar("Result")

# Raise this when a reader of the previous version would misread a new file. A field that it can ignore needs no raise.
FORMAT_VERSION = 1
MANIFEST = "fastlap.json"  # always the first member, so that its name is the file's signature

# The largest file that needs none of zip's 64-bit extensions. It holds several matrices of the largest model.
MAX_FILE_BYTES = 2**31 - 1
# Room for the names of the largest model many times over, yet little enough to parse in a few seconds at worst.
MAX_MANIFEST_BYTES = 2**23
# A few arrays for each column of the largest model, and within the 65,535 members of a plain zip.
MAX_ARRAYS = 2**15
# Room for a long formula, and far below Python's limit of 1000 nested calls.
MAX_DEPTH = 200
# An empty array takes no bytes whatever its other axes claim, so the size of the file does not bound them.
MAX_EMPTY_AXES_PRODUCT = 2**20
# Room for any count or label, and for no integer that would overflow a float.
MAX_INTEGER_BITS = 256
# A member is named after its field's path, cut to this length, which bounds the size of the zip's directory.
MAX_NAME_LENGTH = 100
# Arrays are read this many bytes at a time, so that a large one is not held twice. The value is not critical.
READ_BYTES = 2**22

_ZIP_ENTRY_BYTES = 46  # of each entry in a zip's directory, before its name
_ZIP_NAME_OFFSET = 30  # of the first member's name
_ZIP_END = struct.Struct("<4s8xL6x")  # a zip's last record: its signature, and the size of the directory
_ZIP64_LOCATOR_BYTES = 20  # which lie just before that record, if the zip has 64-bit extensions
_NPY_START = struct.Struct("<8sH")  # a .npy's signature with its version, and the length of its header
_NPY_HEADER = re.compile(
    rb"\{'descr': '(<f8|<f4|<i8|\|b1)', 'fortran_order': (True|False), "
    rb"'shape': \(((?:\d{1,10}(?:, |,|(?=\)))){0,8})\), \} *\n"
)
_STORED_DTYPES = {"f": "<f8", "i": "<i8", "u": "<i8", "b": "|b1"}  # by the kind of an array's own dtype
_FOREIGN_SIGNATURES = {
    b"\x80": "a pickle",
    b"PK": "another kind of zip, such as an .npz",
    b"\x93NUMPY": "a NumPy .npy file",
    b"CDF": "a NetCDF file, which arviz.from_netcdf reads",
    b"\x89HDF": "a NetCDF or HDF5 file, which arviz.from_netcdf may read",
    b"version https://git-lfs": "a Git LFS pointer, which `git lfs pull` replaces by the file",
}


class _NotReadable(ValueError):
    """A file that is refused for what it is, and not for damage. The message continues its path, and has a remedy."""


def save(path: FilePath, kind: str, fields: Fields, reader: Callable[[Record], object]) -> None:
    """Write a tree of fields to exactly this path. It replaces a file there only once `reader` has read it back."""
    name = path_text(path)
    header = {"format_version": FORMAT_VERSION, "fastlap_version": __version__, "kind": kind}
    with replacing(name) as file:
        try:
            _write(file, header | fields)
            _read(file, {kind: reader})
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"This result cannot be saved to {name!r}, as fl.load would refuse it: {_clause(error)}. "
                "Nothing was written. to_frame(), named_draws() and to_arviz() give its contents in other forms."
            ) from error


def load(path: FilePath, readers: Mapping[str, Callable[[Record], Result]]) -> Result:
    """Read a file with the reader for its kind. Any fault in its contents is a `ValueError` that names the path."""
    name = path_text(path)
    _require_ordinary_file(name)
    with open(name, "rb") as file:
        try:
            return _read(file, readers)
        except _NotReadable as error:
            raise ValueError(f"{name!r} {error}") from None
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"{name!r} is damaged: {_clause(error)}. Restore it from a copy, or fit and save again."
            ) from error


def _clause(error: Exception) -> str:
    return str(error).rstrip(".")


def _require_ordinary_file(name: str) -> None:
    """Opening a pipe would wait for a writer."""
    remedy = "Give the path of a file that a result's save() wrote"
    try:
        mode = os.stat(name).st_mode
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, f"There is no such file. {remedy}", name) from None
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, f"This is a directory. {remedy}", name)
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, f"This is a device, a pipe or a socket. {remedy}", name)


def _write(file: BinaryIO, fields: Fields) -> None:
    arrays: dict[str, NDArray[Any]] = {}
    manifest = json.dumps(_encode(fields, (), arrays), allow_nan=False, separators=(",", ":"))
    if (size := sum(array.nbytes for array in arrays.values())) > MAX_FILE_BYTES:
        raise ValueError(f"its arrays take {size} bytes, past the limit of {MAX_FILE_BYTES}")
    # A bare ZipInfo has a fixed date, so the same result always gives the same bytes.
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST), manifest)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


def _encode(value: Any, place: tuple[str, ...], arrays: dict[str, NDArray[Any]]) -> Any:
    """The JSON form of the value at this place in the tree. Its arrays move into `arrays`, under members' names."""
    if len(place) > MAX_DEPTH:
        raise ValueError(f"its fields are nested more than {MAX_DEPTH} deep")
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind in _STORED_DTYPES:
        name = re.sub(r"[^\w/]", "_", "/".join(place), flags=re.ASCII)[:MAX_NAME_LENGTH]
        if name in arrays:
            name = f"{name}-{len(arrays)}"
        arrays[name] = value.astype(
            "<f4" if isinstance(value, Singles) else _STORED_DTYPES[value.dtype.kind], copy=False
        )
        return {"$array": name}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_encode(entry, (*place, str(index)), arrays) for index, entry in enumerate(value)]
    if isinstance(value, dict) and all(isinstance(key, str) and not key.startswith("$") for key in value):
        return {key: _encode(entry, (*place, key), arrays) for key, entry in value.items()}
    raise TypeError(f"the field {'.'.join(place)} is {reprlib.repr(value)}, which a file cannot hold")


def _read(file: BinaryIO, readers: Mapping[str, Callable[[Record], Result]]) -> Result:
    size = file.seek(0, os.SEEK_END)
    _check_start(file, size)
    _check_end(file, size)
    try:
        with zipfile.ZipFile(file) as archive:
            members = _checked_members(archive, size)
            manifest = _parse_manifest(archive, members.pop(MANIFEST))
            kind = _checked_kind(Record(manifest), readers)
            fields = _decode(manifest, archive, members)
    except (zipfile.BadZipFile, EOFError, NotImplementedError) as error:
        raise ValueError(f"its zip structure is broken ({str(error) or 'a member is cut short'})") from error
    # Once there is a second version, older fields are migrated here, so that readers know only the latest.
    with np.errstate(all="ignore"):  # absurd numbers may overflow on their way to the check that refuses them
        return readers[kind](Record(fields))


def _check_start(file: BinaryIO, size: int) -> None:
    """Refuse a file of another format, and say which it seems to be."""
    remedy = "fl.load reads only what a result's save() wrote."
    if size == 0:
        raise _NotReadable(f"is empty. {remedy}")
    file.seek(0)
    start = file.read(_ZIP_NAME_OFFSET + len(MANIFEST))
    if not (start.startswith(b"PK") and MANIFEST.encode().startswith(start[_ZIP_NAME_OFFSET:])):
        for signature, description in _FOREIGN_SIGNATURES.items():
            if start.startswith(signature):
                raise _NotReadable(f"is not a fastlap file: it looks like {description}. {remedy}")
        raise _NotReadable(f"is not a fastlap file. {remedy}")
    if size > MAX_FILE_BYTES:
        raise _NotReadable(f"is too large: it has {size} bytes, past the limit of {MAX_FILE_BYTES}. {remedy}")


def _check_end(file: BinaryIO, size: int) -> None:
    """Bound the zip's directory, which `zipfile` reads whole before anything else can be checked."""
    file.seek(max(size - _ZIP64_LOCATOR_BYTES - _ZIP_END.size, 0))
    locator, end = file.read(_ZIP64_LOCATOR_BYTES), file.read()
    if len(end) < _ZIP_END.size or not end.startswith(b"PK\x05\x06"):
        raise ValueError("it is truncated, or has other bytes after its end")
    _, directory_bytes = _ZIP_END.unpack(end)
    if directory_bytes > MAX_ARRAYS * (_ZIP_ENTRY_BYTES + 2 * MAX_NAME_LENGTH) or locator.startswith(b"PK\x06\x07"):
        raise ValueError(f"its directory is too large for the limit of {MAX_ARRAYS} arrays")


def _checked_members(archive: zipfile.ZipFile, size: int) -> dict[str, zipfile.ZipInfo]:
    """Each member by its name. They are stored as they are and fit in the file together, so none can be a zip bomb."""
    entries = archive.infolist()
    members = {entry.filename: entry for entry in entries}
    if len(entries) > MAX_ARRAYS + 1:
        raise ValueError(f"it has {len(entries) - 1} arrays, past the limit of {MAX_ARRAYS}")
    if len(members) < len(entries) or MANIFEST not in members:
        raise ValueError("its directory repeats a name, or lacks the manifest")
    for entry in entries:
        encrypted = entry.flag_bits & 1
        if entry.compress_type != zipfile.ZIP_STORED or encrypted:
            raise ValueError(f"its member {reprlib.repr(entry.filename)} is compressed or encrypted, which none may be")
        if entry.compress_size != entry.file_size or not 0 <= entry.header_offset < size:
            raise ValueError(f"its member {reprlib.repr(entry.filename)} has a false size or position")
    if sum(entry.file_size for entry in entries) > size:
        raise ValueError("its members claim more bytes than it has")
    return members


def _parse_manifest(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Fields:
    if member.file_size > MAX_MANIFEST_BYTES:
        raise ValueError(f"its manifest has {member.file_size} bytes, past the limit of {MAX_MANIFEST_BYTES}")
    text = archive.read(member)
    if _depth(text) > MAX_DEPTH:
        raise ValueError(f"its fields are nested more than {MAX_DEPTH} deep")
    try:
        manifest = json.loads(text.decode("utf-8"))
    except ValueError as error:
        raise ValueError(f"its manifest is not valid JSON ({error})") from error
    if not isinstance(manifest, dict):
        raise ValueError("its manifest is not a group of fields")
    return manifest


def _depth(text: bytes) -> int:
    """How deep the brackets of some JSON go. The parser recurses, so this is found first, and without recursion."""
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    outside_strings = np.frombuffer(b"".join(unescaped.split(b'"')[::2]), np.uint8)
    steps = np.zeros(256, np.int8)
    steps[list(b"[{")] = 1
    steps[list(b"]}")] = -1
    return int(steps[outside_strings].cumsum(dtype=np.int32).max(initial=0))


def _checked_kind(header: Record, readers: Mapping[str, object]) -> str:
    """The kind of result, once the version is known to be one that can be read."""
    version = header.integer("format_version", 1, 2**MAX_INTEGER_BITS)
    remedy = _remedy_for_unknown(header.text("fastlap_version"))
    if version > FORMAT_VERSION:
        raise _NotReadable(f"has format version {version}, which is newer than version {FORMAT_VERSION}. {remedy}")
    kind = header.text("kind")
    if kind not in readers:
        raise _NotReadable(f"holds a result of the unknown kind {reprlib.repr(kind)}. {remedy}")
    return kind


def _remedy_for_unknown(writer: str) -> str:
    """What to do about a version or a kind that cannot be read, in a file that the release `writer` wrote."""
    if writer == __version__:
        return (
            f"It claims to be from this same fastlap, {__version__!r}, so it was altered or written by other code. "
            "Restore it from a copy, or fit and save again."
        )
    return (
        f"It was written by fastlap {reprlib.repr(writer)}, and this is {__version__!r}: "
        "run `pip install -U fastlap-bayes`."
    )


def _decode(value: Any, archive: zipfile.ZipFile, unread: dict[str, zipfile.ZipInfo]) -> Any:
    """The inverse of `_encode`. A member is read at most once, so the arrays together are no larger than the file."""
    match value:
        case {"$array": str(name)}:
            if f"{name}.npy" not in unread:
                raise ValueError(f"the array {reprlib.repr(name)} is missing, or is used twice")
            member = unread.pop(f"{name}.npy")
            with archive.open(member) as stream:
                return _read_array(stream, member)
        case {"$float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case dict():
            return {key: _decode(entry, archive, unread) for key, entry in value.items()}
        case list():
            return [_decode(entry, archive, unread) for entry in value]
        case int() if value.bit_length() > MAX_INTEGER_BITS:
            raise ValueError(f"it holds an integer of more than {MAX_INTEGER_BITS} bits")
    return value


def _read_array(stream: IO[bytes], member: zipfile.ZipInfo) -> NDArray[Any]:
    """NumPy's own reader would allocate whatever the header claims, before it finds that the bytes are not there."""
    label = f"the array {reprlib.repr(member.filename)}"
    signature, header_bytes = _NPY_START.unpack(stream.read(_NPY_START.size).ljust(_NPY_START.size))
    header = _NPY_HEADER.fullmatch(stream.read(header_bytes))
    if signature != np.lib.format.magic(1, 0) or header is None:
        raise ValueError(f"{label} is not a version 1.0 .npy of float64, int64 or bool")
    dtype = np.dtype(header[1].decode())
    shape = tuple(int(length) for length in re.findall(rb"\d+", header[3]))
    count = math.prod(shape)
    hollow = count == 0 and math.prod(filter(None, shape)) > MAX_EMPTY_AXES_PRODUCT
    if hollow or count * dtype.itemsize != member.file_size - _NPY_START.size - header_bytes:
        raise ValueError(f"{label} claims the shape {shape}, which does not match its {member.file_size} bytes")
    values = np.empty(count, dtype)
    raw = values.view(np.uint8)
    for start in range(0, len(raw), READ_BYTES):
        raw[start : start + READ_BYTES] = np.frombuffer(stream.read(READ_BYTES), np.uint8)
    native = values.astype(dtype.newbyteorder("="), copy=False)
    return native.reshape(shape, order="F" if header[2] == b"True" else "C")
