"""Exact tests of the compiled samplers, with no Monte Carlo noise.

A chain takes its random numbers from a scripted bit generator, so a test chooses its momentum and every decision.
Each decision is of the form u < threshold, and the threshold is measured by bisection on u. That gives the probability
of each move as the compiled code makes it.
"""

import ctypes
import functools
import itertools
from collections import defaultdict

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastlap._core.mcmc.chain import TRACE_COLUMNS
from fastlap._core.mcmc.nuts import NoUTurn
from fastlap._core.mcmc.samplers import Langevin, RandomWalk, SplitHamiltonian
from fastlap._core.targets.foreign import Callback

DIM = 2
# The chains move z, and the target sees CENTRE + FACTOR z, so the whitening is on trial too.
CENTRE, FACTOR = np.array([0.3, -0.2]), np.array([[1.1, 0.0], [0.4, 2.6]])
ACCEPT, REJECT = 0.0, np.nextafter(1, 0)
# These lie either side of one half, so a direction with any other probability would break the balance.
FORWARD, BACKWARD = np.nextafter(0.5, 0), 0.5
BISECTIONS = 32
NEXT_DOUBLE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p)


class BitGeneratorStruct(ctypes.Structure):
    """NumPy's bitgen_t."""

    _fields_ = (
        ("state", ctypes.c_void_p),
        ("next_uint64", ctypes.c_void_p),
        ("next_uint32", ctypes.c_void_p),
        ("next_double", NEXT_DOUBLE),
        ("next_raw", ctypes.c_void_p),
    )


class ScriptedGenerator:
    """Gives the uniforms that it is loaded with and then REJECT, and counts them."""

    NAME = b"BitGenerator"

    def __init__(self):
        self.load([])
        self._struct = BitGeneratorStruct(next_double=NEXT_DOUBLE(self._next))
        signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
        self.capsule = signature(("PyCapsule_New", ctypes.pythonapi))(ctypes.addressof(self._struct), self.NAME, None)

    def load(self, uniforms):
        self._uniforms = iter(uniforms)
        self.used = 0

    def _next(self, _):
        self.used += 1
        return next(self._uniforms, REJECT)


@functools.cache
def noise_batch():
    """How many normals a chain makes at a time. A random walk's first move takes those uniforms and one more."""
    generator = ScriptedGenerator()
    chain = RandomWalk(Callback(DIM, lambda v: 0), CENTRE, FACTOR, generator)
    chain.move_to(np.zeros(DIM))
    chain.run(np.empty((1, DIM)))
    return generator.used - 1


def uniforms_for(momentum):
    """A batch that Box and Muller's transform, of eight radii and then eight angles, turns into copies of this."""
    lanes = np.tile(momentum, 8 // DIM)
    block = [*-np.expm1(-(lanes**2)), *np.where(lanes > 0, 5 / 8, 1 / 8)]
    return block * (noise_batch() // len(block))


def smooth(v):
    """A skewed law, curved so that its coordinates are not independent."""
    x, y = v
    return 2 * x - np.exp(x) - (y - 0.3 * x * x) ** 2 / 2


def gradient(v):
    x, y = v
    return np.array([2 - np.exp(x) + 0.6 * x * (y - 0.3 * x * x), 0.3 * x * x - y])


def with_cliff(v):
    """A step onto the low ground is a divergence."""
    return smooth(v) - 5000 if v[1] > 4.1 else smooth(v)


def with_edge(v):
    return np.nan if v[1] < -3.3 else smooth(v)


def whitened_gradient(z):
    return FACTOR.T @ gradient(CENTRE + FACTOR @ z)


def log_weight(z, momentum, log_density=smooth):
    return log_density(CENTRE + FACTOR @ z) - momentum @ momentum / 2


def leapfrog(z, momentum, step):
    momentum = momentum + step / 2 * whitened_gradient(z)
    z = z + step * momentum
    return z, momentum + step / 2 * whitened_gradient(z)


def split_step(z, momentum, angle):
    momentum = momentum + angle / 2 * (whitened_gradient(z) + z)
    z, momentum = np.cos(angle) * z + np.sin(angle) * momentum, np.cos(angle) * momentum - np.sin(angle) * z
    return z, momentum + angle / 2 * (whitened_gradient(z) + z)


# On the orbit through this position and momentum, each of the three checks is somewhere the only one to see a U-turn.
ORIGIN = np.array([-0.4, 0.4]), np.array([-1.0, 3.5])
STEP = 0.2
MAX_DOUBLINGS = 4  # within which every trajectory on that orbit ends
STARTS = range(-12, 12)


class Orbit:
    """Consecutive leapfrog points, computed here. NUTS started at any of them can only move to another."""

    def __init__(self, log_density, origin=ORIGIN, step=STEP):
        self.log_density, self.step = log_density, step
        self.points = {0: origin}
        for k in range(STARTS.stop + 2**MAX_DOUBLINGS):
            self.points[k + 1] = leapfrog(*self.points[k], step)
            self.points[-k - 1] = leapfrog(*self.points[-k], -step)
        self.positions = {k: CENTRE + FACTOR @ z for k, (z, _) in self.points.items()}
        self.log_weights = {k: log_weight(*point, log_density) for k, point in self.points.items()}
        self.allowed = {k for k, value in self.log_weights.items() if value > -1000}

    def index(self, position):
        (found,) = [k for k, known in self.positions.items() if abs(known[0] - position[0]) < 1e-10]
        assert_allclose(position, self.positions[found], atol=1e-10)
        return found

    def turns(self, low, high):
        """Whether the momentum at either end of low..high points against the sum of them all."""
        total = sum(self.points[k][1] for k in range(low, high + 1))
        return min(self.points[low][1] @ total, self.points[high][1] @ total) <= 0

    def checks(self, low, high):
        """Stan's three, for the merge of the two halves of low..high."""
        middle = (low + high) // 2
        return self.turns(low, high), self.turns(low, middle + 1), self.turns(middle, high)

    def is_sound(self, low, high):
        """Whether this subtree has no divergence and no U-turn, at any level."""
        if low == high:
            return low in self.allowed
        middle = (low + high) // 2
        return self.is_sound(low, middle) and self.is_sound(middle + 1, high) and not any(self.checks(low, high))

    def doublings(self, start, directions):
        """How many of these doublings are kept, by the recursive definition of NUTS."""
        low = high = start
        for depth, direction in enumerate(directions):
            if direction == FORWARD:
                subtree, high = (high + 1, high + 2**depth), high + 2**depth
            else:
                subtree, low = (low - 2**depth, low - 1), low - 2**depth
            if not self.is_sound(*subtree):
                return depth
            if any(self.checks(low, high)):
                return depth + 1
        return len(directions)


def script(directions, of_leaves, merges):
    """For each doubling, NUTS takes one uniform for its direction, one for each leaf, and one to keep the new half."""
    parts = zip(directions, of_leaves, merges, strict=True)
    return [uniform for direction, leaves, merge in parts for uniform in (direction, *leaves, merge)]


def threshold(happens):
    """The probability of an event that happens when a uniform is below it."""
    low, high = 0.0, 1.0
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        if happens(middle):
            low = middle
        else:
            high = middle
    return (low + high) / 2


class ScriptedNuts:
    """The compiled NUTS, which starts each move afresh at one point of an orbit, with that point's momentum."""

    def __init__(self, orbit, start):
        self.orbit, self.start = orbit, start
        self.generator = ScriptedGenerator()
        self.chain = NoUTurn(Callback(DIM, self._value, self._gradient), CENTRE, FACTOR, self.generator)
        self.chain.step_size = orbit.step
        self.moves = 0
        self._known = {}
        self._thresholds = {}

    def _value(self, v):
        self.visited.append(self._look_up(v)[0])
        return self._look_up(v)[1] if len(self.visited) <= self.most_points else np.nan

    def _gradient(self, v):
        return self._look_up(v)[2]

    def _look_up(self, v):
        key = v.tobytes()
        if key not in self._known:
            self._known[key] = self.orbit.index(v), self.orbit.log_density(v), gradient(v)
        return self._known[key]

    def move(self, uniforms, most_points=2**MAX_DOUBLINGS):
        """The index of the draw. Past `most_points` the density is undefined, which cuts the trajectory short."""
        z, momentum = self.orbit.points[self.start]
        noise = uniforms_for(momentum) if self.moves % (noise_batch() // DIM) == 0 else []
        self.moves += 1
        self.visited, self.most_points = [], most_points
        self.generator.load(noise + uniforms)
        self.chain.move_to(z)
        self.chain.run(draw := np.empty((1, DIM)))
        self.uniforms_used = self.generator.used - len(noise)
        return self._look_up(draw[0])[0]

    def plain_script(self, directions):
        leaves = [[ACCEPT] + [REJECT] * (2**depth - 1) for depth in range(len(directions))]
        return script(directions, leaves, [REJECT] * len(directions))

    def doublings(self, directions):
        """How many of these doublings are kept, which shows in the number of uniforms taken."""
        self.move(self.plain_script(directions))
        used = self.uniforms_used
        return sum(len(self.plain_script(directions[: depth + 1])) <= used for depth in range(len(directions)))

    def thresholds(self, directions):
        """For the last doubling: each leaf with its chance to displace those before it, and that of the new half."""
        if directions not in self._thresholds:
            size, before = 2 ** (len(directions) - 1), [*self.plain_script(directions[:-1]), directions[-1]]

            def chooses(leaf, leaf_uniform, merge_uniform):
                uniforms = [*before, *[ACCEPT] * leaf, leaf_uniform, *[REJECT] * (size - leaf - 1), merge_uniform]
                return self.move(uniforms, 2 * size) == self.visited[size + leaf]

            chances = [threshold(functools.partial(chooses, leaf, merge_uniform=ACCEPT)) for leaf in range(size)]
            of_merge = threshold(functools.partial(chooses, size - 1, ACCEPT))
            self._thresholds[directions] = dict(zip(self.visited[size : 2 * size], chances, strict=True)), of_merge
        return self._thresholds[directions]

    def probabilities(self):
        """Of each point of the orbit, over every sequence of directions."""
        total = defaultdict(float)
        for directions in itertools.product((FORWARD, BACKWARD), repeat=MAX_DOUBLINGS):
            # From the last decision back, since each overrules all those before it.
            unclaimed = 0.5**MAX_DOUBLINGS
            for depth in range(self.doublings(directions), 0, -1):
                leaves, of_merge = self.thresholds(directions[:depth])
                share = unclaimed * of_merge
                unclaimed -= share
                for leaf, chance in reversed(leaves.items()):
                    total[leaf] += share * chance
                    share *= 1 - chance
            total[self.start] += unclaimed
        return total


@pytest.fixture(scope="module", params=[smooth, with_cliff, with_edge], ids=lambda function: function.__name__)
def samplers(request):
    orbit = Orbit(request.param)
    return {start: ScriptedNuts(orbit, start) for start in STARTS if start in orbit.allowed}


def test_nuts_is_in_detailed_balance(samplers):
    orbit = samplers[0].orbit
    rows = {start: sampler.probabilities() for start, sampler in samplers.items()}
    for row in rows.values():
        assert sum(row.values()) == pytest.approx(1, abs=1e-8)
        assert set(row) <= orbit.allowed
    flows = np.array([[np.exp(orbit.log_weights[i] - orbit.log_weights[0]) * rows[i][j] for j in rows] for i in rows])
    assert_allclose(flows, flows.T, rtol=0, atol=1e-8)
    assert np.trace(flows) < flows.sum() / 2  # a chain that never moved would be in balance too


def test_the_measured_thresholds_decide_every_move_of_nuts(samplers, rng):
    """So the probabilities above are the whole of its kernel: no threshold depends on an earlier choice."""
    for start, sampler in samplers.items():
        for _ in range(30):
            directions = tuple(rng.choice([FORWARD, BACKWARD], MAX_DOUBLINGS))
            of_leaves, of_merges = [rng.random(2**depth) for depth in range(MAX_DOUBLINGS)], rng.random(MAX_DOUBLINGS)
            expected = start
            for depth in range(sampler.doublings(directions)):
                leaves, of_merge = sampler.thresholds(directions[: depth + 1])
                if of_merges[depth] < of_merge:
                    expected = [leaf for leaf, u in zip(leaves, of_leaves[depth], strict=True) if u < leaves[leaf]][-1]
            assert sampler.move(script(directions, of_leaves, of_merges)) == expected


def assert_stops_as_defined(sampler):
    for directions in itertools.product((FORWARD, BACKWARD), repeat=MAX_DOUBLINGS):
        assert sampler.doublings(directions) == sampler.orbit.doublings(sampler.start, directions)


def test_nuts_stops_where_its_recursive_definition_does(samplers):
    for sampler in samplers.values():
        assert_stops_as_defined(sampler)


def test_nuts_stops_as_defined_on_many_orbits(rng):
    """A wrong term in a sum of momenta changes the outcome of only a few checks."""
    for _ in range(40):
        orbit = Orbit(smooth, (0.4 * rng.normal(size=DIM), rng.normal(size=DIM)), rng.uniform(0.15, 0.35))
        for start in range(4):
            assert_stops_as_defined(ScriptedNuts(orbit, start))


def test_the_orbit_meets_every_reason_to_stop(samplers):
    orbit, counts = samplers[0].orbit, np.zeros(2)
    for sampler, direction in itertools.product(samplers.values(), (FORWARD, BACKWARD)):
        divergences, undefined = sampler.chain.divergences, sampler.chain.undefined
        sampler.move(sampler.plain_script((direction,) * MAX_DOUBLINGS))
        counts += sampler.chain.divergences - divergences, sampler.chain.undefined - undefined
    assert list(counts > 0) == [orbit.log_density is with_cliff, orbit.log_density is with_edge]
    reach = range(STARTS.start + 1 - 2**MAX_DOUBLINGS, STARTS.stop)
    assert not any(orbit.is_sound(low, low + 2**MAX_DOUBLINGS - 1) for low in reach)
    if orbit.log_density is smooth:
        merges = [(low, low + size - 1) for low in STARTS for size in (4, 8) if low + size - 1 in STARTS]
        halves = {merge: [(merge[0], sum(merge) // 2), (sum(merge) // 2 + 1, merge[1])] for merge in merges}
        seen = {orbit.checks(*merge) for merge in merges if all(orbit.is_sound(*half) for half in halves[merge])}
        assert {(True, False, False), (False, True, False), (False, False, True)} <= seen


SHORTEST_TURN = 0.4 * np.pi  # of split HMC, which it takes when its first uniform is zero
SHORTEST_EVEN_TURN, NEARLY_GAUSSIAN_STEP = 0.475 * np.pi, 0.6  # it takes that one instead from this step size on
START = np.array([0.6, 0.35]), np.array([0.9, -0.7])


def proposal(kind, z, momentum, step_size):
    """Where one move of this sampler leads if it is accepted, in whitened coordinates, and the chance that it is."""
    generator = ScriptedGenerator()
    chain = kind(Callback(DIM, smooth, gradient), CENTRE, FACTOR, generator)
    chain.step_size = step_size
    chain.move_to(z)
    turn = [0.0] if kind is SplitHamiltonian else []
    generator.load([*turn, *uniforms_for(momentum), ACCEPT])
    draw, trace = np.empty((1, DIM)), np.empty((1, TRACE_COLUMNS))
    chain.run(draw, trace=trace)
    return np.linalg.solve(FACTOR, draw[0] - CENTRE), trace[0, 1]


def reference_path(kind, z, momentum, step_size):
    if kind is RandomWalk:
        return z + step_size * momentum, momentum
    if kind is Langevin:
        return leapfrog(z, momentum, step_size)
    turn = SHORTEST_TURN if step_size < NEARLY_GAUSSIAN_STEP else SHORTEST_EVEN_TURN
    steps = int(np.ceil(turn / step_size))
    for _ in range(steps):
        z, momentum = split_step(z, momentum, turn / steps)
    return z, momentum


def there_and_back(kind, step_size):
    """Check both ways against the reference, and return the log of the ratio of their chances of acceptance."""
    end, end_momentum = reference_path(kind, *START, step_size)
    there, forward = proposal(kind, *START, step_size)
    back, backward = proposal(kind, end, -end_momentum, step_size)
    assert_allclose(there, end, atol=1e-11)
    assert_allclose(back, START[0], atol=1e-11)
    assert max(forward, backward) == 1
    assert np.log(forward / backward) == pytest.approx(log_weight(end, end_momentum) - log_weight(*START), abs=1e-11)
    return np.log(forward / backward)


@pytest.mark.parametrize("kind", [RandomWalk, Langevin, SplitHamiltonian])
@pytest.mark.parametrize("step_size", [0.03, 0.2, 0.5, 0.62])
def test_a_reversed_momentum_leads_back_and_the_two_moves_balance(simd_path, kind, step_size):
    assert there_and_back(kind, step_size) != 0


@pytest.mark.parametrize(("kind", "power"), [(Langevin, 3), (SplitHamiltonian, 2)])
def test_the_energy_error_is_that_of_a_second_order_integrator(kind, power):
    """It goes as the cube of the step size over one step, and as its square over a fixed time."""
    coarse, fine = (there_and_back(kind, SHORTEST_TURN / (steps - 1e-9)) for steps in (200, 400))
    assert np.log2(coarse / fine) == pytest.approx(power, abs=0.05)


def test_split_hmc_stays_in_balance_about_a_refitted_gaussian(rng):
    """The posterior is a skewed normal, which the whitening leaves off centre and too narrow."""

    def value(z):
        return -np.sum((z - 0.4) ** 2 / 1.3 + 0.05 * np.exp(z))

    def slope(z):
        return -2 * (z - 0.4) / 1.3 - 0.05 * np.exp(z)

    generator = ScriptedGenerator()
    chain = SplitHamiltonian(Callback(DIM, value, slope), np.zeros(DIM), np.eye(DIM), generator)
    chain.refits = True
    chain.move_to(np.zeros(DIM))
    generator.load(rng.random(10_000))
    chain.run(np.empty((noise_batch() // DIM, DIM)), adapt=True)  # which uses up its normals
    means, sds = chain.gaussian
    assert np.all((means > 0.2) & (sds < 0.9))

    def move(z, momentum):
        chain.step_size = 1.5
        chain.move_to(z)
        generator.load([0.0, *uniforms_for(momentum), ACCEPT])
        draws, trace = np.empty((noise_batch() // DIM, DIM)), np.empty((noise_batch() // DIM, TRACE_COLUMNS))
        chain.run(draws, trace=trace)
        return draws[0], trace[0, 1]

    start, momentum = START
    scores, angle = (start - means) / sds, SHORTEST_EVEN_TURN
    kicked = momentum + angle / 2 * (sds * slope(start) + scores)
    turned = np.cos(angle) * scores + np.sin(angle) * kicked
    end = means + sds * turned
    end_momentum = np.cos(angle) * kicked - np.sin(angle) * scores + angle / 2 * (sds * slope(end) + turned)
    (there, forward), (back, backward) = move(start, momentum), move(end, -end_momentum)
    assert_allclose([there, back], [end, start], atol=1e-11)
    change = value(end) - value(start) - (end_momentum @ end_momentum - momentum @ momentum) / 2
    assert np.log(forward / backward) == pytest.approx(change, abs=1e-11)
