"""Replacing a file in one step, so that a reader finds either all of the old contents or all of the new."""

import contextlib
import errno
import os
import reprlib
import stat
from collections.abc import Iterator
from typing import BinaryIO, TypeAlias

FilePath: TypeAlias = str | os.PathLike[str]


def path_text(path: FilePath) -> str:
    """A user's path, as text."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a file name, as a str or a pathlib.Path, not {reprlib.repr(path)}.")
    return os.fsdecode(path)


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A new file to write and read, which takes the place of `path` if the block ends well, and is removed if not.

    As with `open(path, "wb")`, a symbolic link is followed, an existing file keeps its permissions, and a read-only one
    is refused.
    """
    target = os.path.realpath(path)
    existing = _replaceable_file(path, target)
    # A rename is atomic only within one file system, so the new file is made beside its target.
    temporary = os.path.join(os.path.dirname(target), f".fastlap-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "x+b") as file:
            if existing is not None:
                _copy_permissions(existing, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the new name on contents that were never written
        os.replace(temporary, target)
    except OSError as error:
        problem = f"{error.strerror or error}. Save to a directory that can be written to and has room"
        raise OSError(error.errno, problem, path) from error
    finally:
        with contextlib.suppress(OSError):
            os.remove(temporary)


def _copy_permissions(existing: os.stat_result, path: str) -> None:
    """As far as that is allowed: only root may give a file away, and some file systems have no permissions."""
    with contextlib.suppress(OSError):
        os.chown(path, existing.st_uid if os.geteuid() == 0 else -1, existing.st_gid)
    with contextlib.suppress(OSError):
        os.chmod(path, stat.S_IMODE(existing.st_mode))


def _replaceable_file(path: str, target: str) -> os.stat_result | None:
    """The status of the file that is to be replaced, or None if there is none. Raises if it must not be replaced."""
    if not os.path.basename(path) or os.path.isdir(target):
        raise IsADirectoryError(errno.EISDIR, "This names a directory. Add the name of a file", path)
    if not os.path.isdir(os.path.dirname(target)):
        raise FileNotFoundError(errno.ENOENT, "The directory of this file does not exist. Create it first", path)
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "This is a device, a pipe or a socket. Save to an ordinary file", path)
    if not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "This file is read-only. Make it writable, or choose another name", path)
    return status
