"""Taking a saved file apart and putting it together again, with valid checksums, without fastlap's own code."""

import copy
import io
import json
import zipfile

import numpy as np
from hypothesis import strategies as st

MANIFEST = "fastlap.json"


def members_of(path):
    """The bytes of each member, by name."""
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_members(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def read_tree(path):
    """The manifest, with each array in its place."""
    with np.load(path, allow_pickle=False) as arrays:
        return json.loads(arrays[MANIFEST], object_hook=lambda one: arrays[one["$array"]] if "$array" in one else one)


def write_tree(path, tree):
    members = {}

    def stored(array):
        name, buffer = f"array{len(members)}", io.BytesIO()
        np.save(buffer, array)
        members[f"{name}.npy"] = buffer.getvalue()
        return {"$array": name}

    manifest = json.dumps(tree, default=stored)
    write_members(path, {MANIFEST: manifest} | members)


def places(tree):
    """Each (container, key) in a tree."""
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


EXTREMES = [0.0, -1.0, 0.5, 2.0, 1e-320, 1e-200, 1e154, 1e308, -1e308, np.inf, -np.inf, np.nan]
VALUES = [None, True, False, "", "x", "7", -1, 0, 1, 3, 10**9, 10**30, 10**400, *EXTREMES, [], {}, [[]], ["x"], [{}]]
VALUES += [{"$float": "nan"}, {"$float": 1}, {"$array": 1}, {"$array": "none"}, np.zeros(0), np.ones((2, 2))]
RESHAPES = [
    lambda array: array[:-1],
    lambda array: array[:1],
    lambda array: array[:0],
    lambda array: array[..., :-1],
    lambda array: array[:, :4] if array.ndim > 1 else array[:4],
    lambda array: array[::-1],
    lambda array: array.T,
    lambda array: array[None],
    lambda array: np.concatenate([array, array]),
    np.zeros_like,
    lambda array: array.astype(bool),
    lambda array: array.astype(np.float32),
    lambda array: array.astype(object),
    lambda array: array * -1,
    lambda array: array * 1e300,
    lambda array: array * 1e-300,
]


@st.composite
def mutated(draw, tree):
    """A copy of the tree in which up to three fields are missing, of another type, misshapen or extreme."""
    tree = copy.deepcopy(tree)
    for _ in range(draw(st.sampled_from([1, 1, 1, 2, 3]))):
        container, key = draw(st.sampled_from(list(places(tree))))
        value, action = container[key], draw(st.sampled_from(["adjust", "adjust", "adjust", "replace", "delete"]))
        if action == "delete":
            del container[key]
        elif action == "adjust" and isinstance(value, np.ndarray) and value.size:
            container[key] = _adjusted_array(draw, value)
        elif action == "adjust" and isinstance(value, list):
            container[key] = draw(st.sampled_from([value[1:], value * 2, value[::-1]]))
        elif action == "adjust" and isinstance(value, float):
            container[key] = draw(st.sampled_from(EXTREMES))
        else:
            container[key] = copy.deepcopy(draw(st.sampled_from(VALUES)))
    return tree


@np.errstate(all="ignore")
def _adjusted_array(draw, array):
    if draw(st.booleans()):
        return draw(st.sampled_from(RESHAPES))(array)
    entries = EXTREMES if array.dtype.kind == "f" else [-1, 0, 1, 2**40]
    array.flat[draw(st.integers(0, array.size - 1))] = draw(st.sampled_from(entries))
    return array
