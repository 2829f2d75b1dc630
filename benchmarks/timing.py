"""Timing two jobs against each other on a noisy machine."""

import timeit

import numpy as np


def side_by_side(*jobs, rounds=21, least_seconds=0.02):
    """The median seconds per call of each job. They take turns, so that a slow spell hits all alike."""
    calls = [max(1, int(least_seconds / min(timeit.repeat(job, number=1, repeat=2)))) for job in jobs]
    times = [[timeit.timeit(job, number=n) / n for job, n in zip(jobs, calls, strict=True)] for _ in range(rounds)]
    return np.median(times, axis=0)
