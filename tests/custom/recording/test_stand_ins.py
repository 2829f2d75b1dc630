"""All the ways in which a function reaches its helpers and its data."""

import abc
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import logging
import math
import random
import sys
import time
import tracemalloc
import types
import typing
import warnings
from math import log as plain_log

import numpy as np
import pytest
from scipy import special, stats

from fastlap.custom.recording.record import NotRecordable
from support.recording import assert_replays, recorded

START = [0.4, 1.3]
X = np.linspace(0.1, 2, 11)
LOGGER = logging.getLogger(__name__)


def helper(v, data=X, *, link=math.exp):
    """No variable can pass through this unless it is copied."""
    out = np.empty(len(data))
    for i, x in enumerate(data):
        out[i] = link(v[0] * x) + plain_log(v[1])
    return out


def recursive(v, depth=3):
    return math.sin(v[0]) if depth == 0 else v[1] * recursive(v, depth - 1)


def decorator(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        wrapper.calls += 1
        return 2 * function(*args, **kwargs)

    wrapper.calls = 0
    return wrapper


@functools.lru_cache
def cached(a, n):
    return math.exp(a) if n < 2 else cached(a, n - 1) + cached(a, n - 2)


@functools.cache
def grid(n):
    return np.arange(n) / n


@functools.singledispatch
def dispatched(x):
    return np.cos(x).sum()


dispatched.register(float, lambda x: math.exp(x))


@contextlib.contextmanager
def scaled(v):
    yield math.exp(v[0])


Value = typing.TypeVar("Value")


class Link(enum.Enum):
    LOG = 1


class Base(abc.ABC, typing.Generic[Value]):
    WEIGHTS = X**2
    registry: typing.ClassVar = []

    def __init_subclass__(cls):
        cls.registry.append(cls.__name__)

    def __init__(self, data):
        self.data, self.__hidden, self.link = data, 2, Link.LOG

    @abc.abstractmethod
    def prior(self, v): ...

    def __call__(self, v):
        return math.log(v[1]) * self.__hidden + self.prior(v)


class Model(Base[float]):
    data = None

    def prior(self, v):
        return self.static(v[0]) + self.of_class(v) + (self.link is Link.LOG)

    def __call__(self, v):
        assert isinstance(self, Base)
        assert type(self) is Model
        self.parameters = v
        return super().__call__(v) + self.rate + self.centred @ helper(v)

    @staticmethod
    def static(x):
        return math.cos(x)

    @classmethod
    def of_class(cls, v):
        return cls.WEIGHTS @ helper(v)

    @property
    def rate(self):
        return math.exp(self.parameters[0])

    @functools.cached_property
    def centred(self):
        return self.data - self.data.mean()

    inverse_link, total = staticmethod(np.exp), staticmethod(special.logsumexp)
    first_half = functools.partialmethod(prior)


@dataclasses.dataclass(frozen=True, slots=True)
class Parameters:
    a: float
    b: float = 1.0
    extra: list = dataclasses.field(default_factory=list)

    def value(self):
        return math.exp(self.a) * self.b


class Pair(typing.NamedTuple):
    a: float
    b: np.ndarray

    def value(self):
        return math.exp(self.a) * self.b


class Bunch(dict):
    __getattr__ = dict.__getitem__


def closure():
    total, data = 0.0, X.copy()

    def add(x):
        nonlocal total
        total = total + math.exp(x)

    def function(v):
        nonlocal total
        total = 0.0
        add(v[0])
        return total * data

    return function


def set_global(v):
    global SHARED
    SHARED = v[0]


def through_a_global(v):
    set_global(v)
    return math.exp(SHARED)


def imports_inside(v):
    import math as m

    import numpy.linalg
    from numpy import array

    return array([m.exp(v[0]), numpy.log(v[1])])


def defines_a_class(v):
    class Local:
        scale = np.exp(X[0])

        def value(self, x: float | None = None) -> list[float]:
            return math.exp(x) * self.scale

    return Local().value(v[0])


def reports(v):
    print(f"{v[0]:.2f}", v, "%.2f and %g" % (v[0], v[1]))  # noqa: UP031
    LOGGER.debug("at %s", v)
    sys.stdout.write(str(v))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.warn(f"{v}", stacklevel=1)
    return v[0]


def uses_context(v):
    with scaled(v) as scale, np.errstate(all="ignore"):
        return scale * v[1]


def asks_for_types(v):
    assert isinstance(v, np.ndarray)
    assert type(v) is np.ndarray
    assert isinstance(v[0], int | float)
    assert isinstance(float(v[0]), (float, np.floating))
    assert type(3) is int  # noqa: UP003
    assert v.dtype == float
    assert not hasattr(v[0], "__len__")
    assert callable(np.exp)
    return np.array(list(map(float, v)), dtype=float) * np.ones(2, int) + np.zeros(2).astype(np.float64)


MODEL, FROZEN, PAIR = Model(X), Parameters(0.5, 2.0), Pair(0.5, X)
SPACE = types.SimpleNamespace(data=X, helpers={"first": [helper]}, link=np.exp)
BUNCH, ORDERED = Bunch(data=X, helper=helper), collections.defaultdict(list, first=collections.deque([helper]))
RECORDS = np.array([(1, 0.5, "a"), (2, 1.5, "b")], dtype=[("n", int), ("x", float), ("label", "U1")])
RECORD_ARRAY, SINGLE, OBJECTS = RECORDS.view(np.recarray), X.astype(np.float32), np.array([X, X[:3]], dtype=object)
MASKED, MATRIX = np.ma.masked_greater(X, 1.5), np.array([[1.0, 2], [3, 5]]).view(np.matrix)
STEP, APPLY_NORM = np.vectorize(lambda x, a: math.exp(a) if x > 1 else 0.5 * a), stats.norm(1, 2).logpdf

FUNCTIONS = {
    "helper": helper,
    "recursion": recursive,
    "closure": closure(),
    "global": through_a_global,
    "comprehension": lambda v: (
        [math.exp(v[0] * x) for x in X] @ np.array(list({k: k * v[1] for k in range(11)}.values()))
    ),
    "partial": functools.partial(helper, data=X[:3], link=math.cos),
    "decorator": decorator(helper),
    "errstate": np.errstate(all="ignore")(helper),
    "lru_cache": lambda v: cached(v[0], 40) * 1e-8 + grid(5) * v[1],
    "singledispatch": lambda v: dispatched(v[0]) + dispatched(v),
    "vectorize": lambda v: STEP(X, v[0]),
    "context": uses_context,
    "callable object": MODEL,
    "bound method": MODEL.prior,
    "partialmethod": lambda v: MODEL.first_half(v),
    "library's function in a class": lambda v: MODEL.total(MODEL.inverse_link(v)),
    "new object": lambda v: Model(X * v[0])(v) + copy.deepcopy(MODEL)(v),
    "dataclass": lambda v: Parameters(*v).value() + dataclasses.replace(FROZEN, a=v[0]).value() + FROZEN.b,
    "asdict": lambda v: sum(dataclasses.asdict(Parameters(*v, extra=v[0])).values()),
    "named tuple": lambda v: Pair(v[0], X).value() + PAIR._replace(a=v[1]).value() + PAIR.b,
    "namespace": lambda v: SPACE.helpers["first"][0](v) * SPACE.data + (SPACE.link is np.exp),
    "containers": lambda v: BUNCH.helper(v) * BUNCH["data"] + ORDERED["first"][0](v),
    "imports": imports_inside,
    "class": defines_a_class,
    "reports": reports,
    "types": asks_for_types,
    "texts as keys": lambda v: sum({str(x): x for x in [v[0], v[1], v, 2 * v]}.values()),
    "eval": lambda v: eval("math.exp(v[0]) * X"),
    "library's method": lambda v: APPLY_NORM(v),
    "structured": lambda v: v[0] * RECORDS["x"][RECORDS["label"] == "b"] + RECORD_ARRAY.n * v[1] + RECORDS[0]["x"],
    "float32": lambda v: v[0] * SINGLE + SINGLE**2 / 3,
    "integers": lambda v: v[0] * (RECORDS["n"] // 2) + (RECORDS["n"].astype(np.uint8) - np.uint8(2)) * v[1] / 100,
    "objects": lambda v: (OBJECTS[1] * v[0]).sum() + np.array([v[0], v[1]], dtype=object).sum(),
    "masked": lambda v: (
        np.sum((MASKED - v[0]) ** 2 / v[1]) + np.ma.log(v[1] * MASKED).mean() + (v[0] * MASKED).filled(1)
    ),
    "matrix": lambda v: np.asarray(v * MATRIX * v.reshape(2, 1) + np.exp(MATRIX * v[0]).T * MATRIX.I).ravel(),
    "builtins": lambda v: pow(abs(v[0]), 2) + max(v, key=abs) + max([], default=v[1]) + sum([v, v]) + min(3, 4),
}


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_replays(name):
    assert_replays(FUNCTIONS[name], START)
    assert Base.registry == ["Model"]


def test_a_package_of_the_users_records_wherever_it_is_installed(tmp_path, monkeypatch):
    package = tmp_path / "site-packages" / "users_package"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("from . import laws\ndef logp(v):\n return laws.first(v) * laws.SCALE")
    (package / "laws.py").write_text("from numpy import *\nSCALE = ones(2)\ndef first(v):\n return exp(array([*v]))")
    monkeypatch.syspath_prepend(package.parent)
    assert_replays(__import__("users_package").logp, START)


def test_jitted_helpers_record_without_being_compiled():
    numba = pytest.importorskip("numba")

    @numba.njit
    def jitted(v):
        return sum([math.exp(v[i]) for i in numba.prange(2)])

    twice = numba.vectorize(lambda x: 2 * math.exp(x))
    from fastlap._core.targets.foreign import Callback
    from fastlap.custom.recording.record import Record

    python = Callback(2, lambda v: 3 * np.exp(v).sum())
    target = Record(lambda v: jitted(v) + twice(v).sum(), (), np.array(START), 2, python).target()
    assert target(np.zeros(2), 1)[1] == pytest.approx([3, 3])
    assert not jitted.signatures


def test_a_memory_map_records(tmp_path):
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert_replays(lambda v: np.exp(v[0] * mapped[2:]), START)


@pytest.mark.parametrize("size", [5, 100_000])
def test_nothing_leaks_into_the_users_objects(size):
    class State:
        history: typing.ClassVar = []

        def __init__(self):
            self.buffer, self.memo, self.recent = np.zeros(size), {}, collections.deque(maxlen=3)
            self.head = self.buffer[:2]

        def __call__(self, v):
            self.history.append(v[0])
            self.recent.append(v[0])
            self.last = self.memo["last"] = v[0]
            self.head[:] = v
            return self.buffer[:3] @ self.buffer[:3]

    state = State()
    assert recorded(state, START).target()(np.array([3.0, 4.0]), 0)[0] == 25
    assert state.history == list(state.recent) == [state.last] == [state.memo["last"]] == [0.4]  # from Python's call
    assert state.buffer[:3].tolist() == [*START, 0]


def test_no_variable_is_written_into_a_librarys_object():
    masked = np.ma.array([1.0, 2.0])

    def function(v):
        np.asarray(masked)[:] = v
        return v[0]

    with pytest.raises(NotRecordable, match="another object owns"):
        recorded(function, START)
    assert masked.tolist() == START  # from Python's call


@pytest.mark.parametrize(
    ("make", "scratch_of"),
    [
        (lambda: collections.ChainMap({"scratch": np.zeros(9)}), lambda holder: holder["scratch"]),
        (lambda: collections.UserList([np.zeros(9)]), lambda holder: holder[0]),
        (lambda: bytearray(72), lambda holder: np.frombuffer(holder)),
        (lambda: pytest.importorskip("pandas").Series([np.zeros(9), None]), lambda holder: holder[0]),
    ],
    ids=["ChainMap", "UserList", "a buffer", "a Series of arrays"],
)
def test_no_variable_is_written_into_an_array_that_a_container_hands_out(make, scratch_of):
    def logp(v):
        scratch = scratch_of(holder)
        scratch[:] = v[0]
        return np.sum(scratch**2)

    holder = make()
    with contextlib.suppress(NotRecordable):
        recorded(logp, [2.0])
    assert scratch_of(holder).tolist() == [2.0] * 9


def test_no_variable_is_left_in_a_cache():
    cached.cache_clear()
    recorded(lambda v: cached(v[0], 1), START)
    assert cached.cache_info().currsize == 1


def test_stale_cells_in_unwritten_memory_are_no_variables():
    from fastlap._core.tape.cells import variables

    stale = variables(1000, 3)
    assert_replays(lambda v: np.where(np.isnan(stale), v[0], stale), START)


def test_data_are_not_copied_and_unrelated_data_not_read():
    class Unreadable(list):
        __iter__ = None

    holder = types.SimpleNamespace(matrix=np.ones((200_000, 20)), unrelated=[0.0] * 1_000_000, other=Unreadable())
    recorded(lambda v: v[0], START)
    tracemalloc.start()
    recorded(lambda v: holder.matrix[7, :2] @ v, START)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


GENERATOR, OLD_GENERATOR, PYTHONS_GENERATOR = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
DRAW = GENERATOR.random


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.rand(),  # noqa: NPY002
        lambda: np.random.default_rng().normal(),
        lambda: np.random.Generator(np.random.PCG64()).normal(),
        lambda: GENERATOR.normal(),
        lambda: GENERATOR.spawn(1)[0].normal(),
        lambda: np.random.default_rng(GENERATOR).normal(),
        lambda: OLD_GENERATOR.randn(),
        lambda: DRAW(),
        lambda: stats.norm.rvs(),
        lambda: stats.norm(0, 1).rvs(random_state=GENERATOR),
        lambda: random.random(),
        lambda: random.gauss(0, 1),
        lambda: PYTHONS_GENERATOR.random(),
        lambda: time.time(),
    ],
)
def test_chance_is_refused_however_small_its_part(draw):
    with pytest.raises(NotRecordable, match=r"random numbers with|changes from call to call"):
        recorded(lambda v: v[0] + 1e-30 * draw(), START)


@pytest.mark.parametrize(
    "draw",
    [
        lambda v: np.random.default_rng(1).normal(size=3),
        lambda v: np.random.default_rng(1).normal(v[0], v[1], size=3),
        lambda v: np.random.default_rng(1).uniform(v[0], v) + np.random.RandomState(seed=1).exponential(v[1], 2),
        lambda v: np.random.Generator(np.random.PCG64(1)).lognormal(v[0]),
        lambda v: np.random.seed(1) or np.random.normal(v[0]) + stats.norm.rvs(),  # noqa: NPY002
        lambda v: stats.norm.rvs(random_state=3),
        lambda v: random.Random(1).random(),
        lambda v: random.seed(1) or random.random() + random.gauss(0, 1),
    ],
)
def test_chance_that_is_seeded_inside_records(draw):
    assert_replays(lambda v: v[0] * draw(v), START)
