"""What a function may take and return: a list of args, a gradient with its value, and the arrays of other libraries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastlap as fl
from support.routes import InPython, route_of

CENTRE = np.array([1.0, -2.0])


def both(v, centre, scale):
    z = (v - centre) / scale
    return -np.sum(np.cosh(z)) - 2 * np.log(scale), -np.sinh(z) / scale


class JaxArray:
    """It is no NumPy array, but converts to one that is read-only, and in single precision."""

    def __init__(self, value):
        self._value = np.array(value, np.float32)
        self._value.flags.writeable = False

    def __array__(self, dtype=None, copy=None):
        return self._value if dtype is None else self._value.astype(dtype)


class Tensor:
    """As in PyTorch, one that requires a gradient refuses to become an array."""

    def __init__(self, value, requires_grad=True):
        self._value, self._requires_grad = np.array(value, np.float32), requires_grad

    def detach(self):
        return Tensor(self._value, requires_grad=False)

    def cpu(self):
        return self

    def numpy(self):
        if self._requires_grad:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad.")
        return self._value

    def __array__(self, dtype=None, copy=None):
        return self.numpy()


def test_a_gradient_that_comes_with_the_value(on_route):
    def hess(v, centre, scale):
        return -np.diag(np.cosh((v - centre) / scale)) / scale**2

    model = fl.Custom(on_route(both), [0, 0], grad=True, hess=hess, args=(CENTRE, 2.0))
    lap = fl.laplace(model)
    assert route_of(model) == on_route.name
    assert_allclose(lap.mode, CENTRE, atol=1e-8)
    assert_allclose(lap.cov, 4 * np.eye(2), atol=1e-5)
    assert_allclose(model.grad([0, 0]), np.sinh(CENTRE / 2) / 2)


def test_a_gradient_that_comes_with_the_value_beside_a_hyper(on_route):
    model = fl.Custom(on_route(both), [0, 0], grad=True, args=(CENTRE, fl.Hyper(1, 3)))
    assert route_of(model) == on_route.name
    z = (np.array([0.3, 0.4]) - CENTRE) / 2
    exact = [*-np.sinh(z) / 2, z @ np.sinh(z) / 2 - 1]
    assert_allclose(model.log_joint()(np.array([0.3, 0.4, 2.0]), 1)[1], exact, rtol=1e-7)


def test_the_value_and_gradient_take_one_call():
    points = []
    logp = InPython(lambda v: (points.append(v.tobytes()), both(v, CENTRE, 1.0))[1])
    model = fl.Custom(logp, [0, 0], grad=True)
    points.clear()
    run = fl.sample(model, method="nuts", init=CENTRE, cov=np.eye(2), warmup=0, draws=100, chains=1, rng=0)
    assert run.evaluations <= len(points) <= run.evaluations + 20


def test_no_gradient_is_needed_where_the_density_is_zero():
    def logp(v):
        return (2 * np.log(v[0]) - v[0], 2 / v - 1) if v[0] > 0 else -np.inf

    for function in (logp, InPython(logp)):
        run = fl.sample(fl.Custom(function, [1], grad=True), rng=0)
        assert abs(run.mean[0] - 3) < 4 * run.mcse_mean[0]
        assert "Far from the posterior" not in str(run)


@pytest.mark.parametrize(
    ("logp", "grad", "error", "message"),
    [
        (lambda v: (-v @ v, -v), True, ValueError, "grad is wrong in coordinate 0"),
        (lambda v: -v @ v, True, TypeError, "must return the pair"),
        (lambda v: (-v @ v, -2 * v[:1]), True, ValueError, r"The gradient from logp returned shape \(1,\)"),
        (lambda v: (-v @ v, -2 * v), None, ValueError, "pass grad=True"),
        (lambda v: -v @ v, "yes", TypeError, "or True, not 'yes'"),
    ],
)
def test_bad_gradients(logp, grad, error, message):
    with pytest.raises(error, match=message):
        fl.Custom(logp, [1, 2], grad=grad)


@pytest.mark.parametrize("kind", [JaxArray, Tensor])
@pytest.mark.parametrize("together", [True, False])
def test_arrays_of_other_libraries(kind, together):
    def pair(v):
        return tuple(map(kind, both(v, CENTRE, 1.0)))

    logp, grad = (pair, True) if together else (lambda v: pair(v)[0], lambda v: pair(v)[1])
    lap = fl.laplace(fl.Custom(InPython(logp), [0, 0], grad=grad))
    assert_allclose(lap.mode, CENTRE, atol=1e-3)
    assert_allclose(lap.cov, np.eye(2), atol=1e-2)


def test_single_precision_is_seen_through_a_python_float():
    lap = fl.laplace(fl.Custom(InPython(lambda v: float(np.float32(-300 - np.sum(np.cosh(v - 1))))), [0, 0]))
    assert_allclose(lap.mode, 1, atol=0.02)
    assert_allclose(lap.cov, np.eye(2), atol=0.02)
    assert fl.Custom(lambda v: -123457.5 - v @ v, [0]).traits.relative_error < 1e-15


@pytest.mark.parametrize(
    ("logp", "args"),
    [
        (lambda v, x, y: -((v[0] - x - y) ** 2), [1, 2]),
        (lambda v, x, y, z=0: -((v[0] - x - y - z) ** 2), [1, 1, 1]),
        (lambda v: -((v[0] - 3) ** 2), []),
        (lambda v, xs: -((v[0] - sum(xs)) ** 2), [1, 2]),
        (lambda v, xs, y=0: -((v[0] - np.sum(xs) - 100 * y) ** 2), [1, 2]),
        (lambda v, *rest: -((v[0] - 2 - len(rest)) ** 2), [1, 2]),
        (lambda v, xs: -((v[0] - 2 - len(xs)) ** 2), [np.zeros(5)]),
        (lambda v, y: -((v[0] - y.mean()) ** 2), [np.array([2, 4])]),
    ],
    ids=["two", "three", "none", "one list", "a default", "a star", "a list of one", "one that fails as a list"],
)
def test_a_list_of_args_is_unpacked_unless_it_serves_as_one(logp, args):
    assert fl.laplace(fl.Custom(logp, [0], args=args)).mode == pytest.approx(3)


def test_an_unpacked_list_may_hold_a_hyper():
    assert fl.Custom(both, [0, 0], grad=True, args=[CENTRE, fl.Hyper(1, 3)]).dim == 3


def test_x0_may_be_a_tensor_that_requires_a_gradient():
    assert fl.Custom(lambda v: -(v @ v), Tensor([0.5, 2])).start().tolist() == [0.5, 2]
