"""The container of a saved result: what it holds, how it is written, and what it refuses to read."""

import errno
import io
import os
import pickle
import stat
import struct
import time
import tracemalloc
import zipfile
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import netcdf_file

import fastlap as fl
from fastlap._util import archive
from support.archives import MANIFEST, members_of, read_tree, write_members, write_tree

CENTRE = "posterior/laplace/centre.npy"


@pytest.fixture(scope="module")
def post():
    return fl.fit(fl.GLM([[0.0], [1.0], [2.0], [3.0]], [1, 3, 4, 9], family="poisson"), method="laplace", rng=0)


@pytest.fixture
def saved(post, tmp_path):
    post.save(tmp_path / "fit")
    return tmp_path / "fit"


def test_every_kind_of_field_comes_back(tmp_path):
    matrix = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    labels = ['a"\\', "[{" * 300, "é\ud800\0", 2**70, -0.1, True, None]
    fields = {"a b": matrix, "a_b": np.zeros((0, 3)), "ends": {"low": -np.inf}, "labels": tuple(labels)}
    fields |= {"parts": [{"count": np.int32(3), "mask": np.array([True, False]), "at": np.array(2, np.uint8)}]}
    archive.save(tmp_path / "tree", "tree", fields, lambda record: None)
    record = archive.load(tmp_path / "tree", {"tree": lambda record: record})
    assert_array_equal(record.array("a b", (2, None)), matrix)
    assert record.array("a b", (2, 3)).flags.c_contiguous
    assert record.array("a b", (2, 3), order="K").flags.f_contiguous
    assert record.array("a_b", (None, 3)).shape == (0, 3)
    assert record.record("ends").number("low", finite=False) == -np.inf
    assert [(type(one), one) for one in record.scalars("labels")] == [(type(one), one) for one in labels]
    (part,) = record.records("parts")
    assert (part.integer("count", 0, 3), part.integers("at", (), 0, 2)) == (3, 2)
    assert part.flags("mask", (2,)).tolist() == [True, False]


def test_numpy_opens_the_file_and_its_header_has_both_versions(post, saved):
    tree = read_tree(saved)
    assert (tree["format_version"], tree["fastlap_version"], tree["kind"]) == (1, fl.__version__, "posterior")
    assert_array_equal(np.load(saved)[CENTRE], post.laplace.centre)


@pytest.mark.parametrize("name", ["fit", "fit.npz", "é " + "x" * 250])
def test_exactly_the_given_path_is_written(name, post, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    post.save(name)
    assert os.listdir() == [name]
    assert str(fl.load(name)) == str(post)


@pytest.mark.parametrize(
    ("step", "failure"),
    [
        ("numpy.lib.format.write_array", OSError(errno.ENOSPC, "No space left on device")),
        ("numpy.lib.format.write_array", KeyboardInterrupt()),
        ("fastlap.Laplace._from_record", ValueError("it is wrong")),
        ("os.fsync", OSError(errno.EIO, "Input/output error")),
        ("os.replace", KeyboardInterrupt()),
    ],
)
def test_a_failed_save_leaves_the_old_file_and_nothing_else(step, failure, post, tmp_path):
    (tmp_path / "fit").write_bytes(b"old")
    with mock.patch(step, side_effect=failure), pytest.raises(type(failure)) as caught:
        post.save(tmp_path / "fit")
    assert isinstance(failure, KeyboardInterrupt) or str(tmp_path / "fit") in str(caught.value)
    assert os.listdir(tmp_path) == ["fit"]
    assert (tmp_path / "fit").read_bytes() == b"old"


def nested(depth):
    return {"inner": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"function": len}, "the field function is <built-in function len>"),
        ({"objects": np.array([None])}, "the field objects is"),
        ({"by_number": {1: 2}}, "the field by_number is"),
        ({"tag": {"$array": "x"}}, "the field tag is"),
        ({"count": 2**300}, "an integer of more than 256 bits"),
        (nested(archive.MAX_DEPTH), "nested more than 200 deep"),
        ({"text": "x" * archive.MAX_MANIFEST_BYTES}, "its manifest has"),
        ({"large": np.broadcast_to(0.0, 2**28)}, "its arrays take 2147483648 bytes"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_could_not_be_loaded_is_not_written(fields, message, tmp_path):
    with pytest.raises(ValueError, match=f"cannot be saved to .*{message}"):
        archive.save(tmp_path / "tree", "tree", fields, lambda record: None)
    assert os.listdir(tmp_path) == []


def test_permissions_are_the_umasks_or_the_old_files(post, tmp_path):
    before = os.umask(0o027)
    try:
        post.save(tmp_path / "fit")
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "fit").stat().st_mode) == 0o640
    (tmp_path / "fit").chmod(0o600)
    post.save(tmp_path / "fit")
    assert stat.S_IMODE((tmp_path / "fit").stat().st_mode) == 0o600


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_file_or_directory_is_refused(post, saved):
    saved.chmod(0o400)
    with pytest.raises(PermissionError, match="read-only"):
        post.save(saved)
    (folder := saved.with_name("folder")).mkdir(0o500)
    with pytest.raises(PermissionError, match=r"Save to a directory that can be written to.*folder/fit"):
        post.save(folder / "fit")


def test_a_symbolic_link_is_followed_and_kept(post, tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "latest").symlink_to("store/fit")
    post.save(tmp_path / "latest")  # which dangles
    post.save(tmp_path / "latest")
    assert (tmp_path / "latest").is_symlink()
    assert os.listdir(tmp_path / "store") == ["fit"]


def test_paths_that_are_not_ordinary_files(post, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for call in (post.save, fl.load):
        with pytest.raises(IsADirectoryError, match="a directory"):
            call(tmp_path)
        with pytest.raises(FileNotFoundError, match="missing/fit"):
            call(tmp_path / "missing" / "fit")
        with pytest.raises(OSError, match="a pipe"):
            call(tmp_path / "pipe")
        for wrong in (None, 3, io.BytesIO()):
            with pytest.raises(TypeError, match="path must be a file name"):
                call(wrong)
    with pytest.raises(IsADirectoryError):
        post.save(f"{tmp_path}/new/")
    assert os.listdir(tmp_path) == ["pipe"]


def assert_refused(path, message):
    """Quickly, in little memory, and with the path."""
    start = time.process_time()
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message) as caught:
            fl.load(path)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert str(path) in str(caught.value)
    assert time.process_time() - start < 1
    assert peak_bytes < 2e7


class Trap:
    """Unpickling this makes a directory."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_foreign_files_are_named_for_what_they_are(tmp_path):
    path = tmp_path / "other.npz"
    path.touch()
    assert_refused(path, "is empty")
    path.write_text("x,y\n1,2\n")
    assert_refused(path, "is not a fastlap file. fl.load reads only")
    path.write_bytes(pickle.dumps(Trap(tmp_path / "sprung")))
    assert_refused(path, "looks like a pickle")
    np.savez(path, mean=np.zeros(3))
    assert_refused(path, "such as an .npz")
    netcdf_file(path, "w").close()
    assert_refused(path, "looks like a NetCDF file")
    assert not (tmp_path / "sprung").exists()


def test_an_arviz_file_is_named_for_what_it_is(post, tmp_path):
    post.to_arviz().to_netcdf(tmp_path / "fit.nc")
    assert_refused(tmp_path / "fit.nc", "arviz.from_netcdf")


def test_a_pickle_inside_an_array_is_never_run(saved):
    tree = read_tree(saved)
    tree["posterior"]["laplace"]["centre"] = np.array([Trap(saved.with_name("sprung"))])
    write_tree(saved, tree)
    assert_refused(saved, "is not a version 1.0 .npy of float64")
    assert not saved.with_name("sprung").exists()


@pytest.mark.parametrize(
    ("change", "message"), [({"format_version": 2, "kind": []}, "format version 2"), ({"kind": "forest"}, "'forest'")]
)
def test_a_newer_file_asks_for_an_upgrade(change, message, saved):
    write_tree(saved, read_tree(saved) | {"fastlap_version": "9.1"} | change)
    assert_refused(saved, f"{message}.* written by fastlap '9.1'.*`pip install -U")


@pytest.mark.parametrize("change", [{"format_version": 2}, {"kind": "forest"}])
def test_a_file_from_this_release_asks_for_no_upgrade(change, saved):
    write_tree(saved, read_tree(saved) | change)
    with pytest.raises(ValueError, match="this same fastlap") as refusal:
        fl.load(saved)
    assert "pip" not in str(refusal.value).replace(str(saved), "")


def test_a_kind_that_load_does_not_know_is_not_written(post, tmp_path):
    class Forest(fl.Posterior):
        _file_kind = "forest"

    with pytest.raises(ValueError, match=r"A Forest cannot be saved.*'forest'"):
        Forest(post._data).save(tmp_path / "fit")
    assert os.listdir(tmp_path) == []


def test_a_file_is_checked_by_the_reader_that_load_will_use(post, tmp_path):
    class Impostor(fl.Posterior):
        _file_kind = "regression"

    with pytest.raises(ValueError, match="load would refuse it"):
        Impostor(post._data).save(tmp_path / "fit")
    assert os.listdir(tmp_path) == []


def test_a_truncated_file(saved):
    os.truncate(saved, saved.stat().st_size // 2)
    assert_refused(saved, "is damaged: it is truncated.* Restore it")


def test_an_oversized_file(saved):
    os.truncate(saved, 2**31)  # a hole, which takes no room on the disk
    assert_refused(saved, "is too large: it has 2147483648 bytes")


def test_a_zip_bomb(saved):
    write_members(saved, members_of(saved) | {CENTRE: bytes(50_000_000)}, zipfile.ZIP_DEFLATED)
    assert_refused(saved, "is compressed")


def test_a_directory_that_claims_too_much(saved):
    original = saved.read_bytes()
    sizes = original.rindex(b"PK\x01\x02") + 20  # of the last member, compressed and not
    saved.write_bytes(original[:sizes] + struct.pack("<2L", 2**30, 2**30) + original[sizes + 8 :])
    assert_refused(saved, "claim more bytes than it has")
    saved.write_bytes(original[:-10] + struct.pack("<L", 2**30) + original[-6:])
    assert_refused(saved, "directory is too large")


@pytest.mark.parametrize("shape", [(10**9,), (10**9, 10**9), (0, 10**9), (1,)])
def test_a_header_that_claims_another_shape(shape, saved):
    member = io.BytesIO()
    np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": shape})
    write_members(saved, members_of(saved) | {CENTRE: member.getvalue() + bytes(16 if all(shape) else 0)})
    assert_refused(saved, "claims the shape")


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (b"[" * 10**6, "nested more than"),
        (b'{"a\\\\":' * 10**5, "nested more than"),
        (b" " * (archive.MAX_MANIFEST_BYTES + 1), "its manifest has"),
        (b'{"format_version":' + b"9" * 10**6 + b"}", "not valid JSON"),
        (b"\xff", "not valid JSON"),
        (b"[]", "not a group of fields"),
        (b"{}", "format_version is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_manifest(manifest, message, saved):
    write_members(saved, members_of(saved) | {MANIFEST: manifest})
    assert_refused(saved, message)


def test_one_member_cannot_stand_for_many_arrays(saved):
    members = members_of(saved)
    members[MANIFEST] = members[MANIFEST][:-1] + b',"again":{"$array":"posterior/laplace/centre"}}'
    write_members(saved, members)
    assert_refused(saved, "is used twice")
