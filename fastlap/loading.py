"""Reading a saved result of any kind."""

import pkgutil
from functools import partial

from fastlap._util import archive
from fastlap._util.atomic import FilePath
from fastlap._util.record import Record
from fastlap._util.threads import serial_blas
from fastlap.engine.results.posterior import READERS, Posterior

# The public class that reads each kind of file. It is imported only when such a file is met.
SAVED_CLASSES = {"regression": "GLMFit", "mixed": "MixedFit", "density": "DensityFit", "posterior": "Posterior"}


def _read_as(class_name: str, record: Record) -> Posterior:
    return pkgutil.resolve_name(f"fastlap:{class_name}")._from_record(record)


READERS.update({kind: partial(_read_as, class_name) for kind, class_name in SAVED_CLASSES.items()})


@serial_blas
def load(path: FilePath) -> Posterior:
    """Read a result that `save` wrote, in this release or an earlier one.

    Nothing in the file is unpickled or evaluated. The result has neither its model nor its data, and what needs them
    raises an error that says so. It can be saved again.

    Parameters
    ----------
    path : str or os.PathLike
        The file.

    Returns
    -------
    Posterior, GLMFit or DensityFit
        Whichever was saved. A regression can predict, and a density can answer all its questions.

    Raises
    ------
    ValueError
        If the file is damaged, is of another format, is past a limit of size, or needs a newer fastlap.
    OSError
        If the file cannot be opened.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> post = fl.fit(fl.GLM([[0.0], [1.0], [2.0], [3.0]], [1, 3, 4, 9], family="poisson"), rng=0)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     post.save(pathlib.Path(folder, "counts.fastlap"))
    ...     loaded = fl.load(pathlib.Path(folder, "counts.fastlap"))
    >>> str(loaded) == str(post)
    True
    """
    return archive.load(path, READERS)
