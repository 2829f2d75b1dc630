"""Timing jobs against each other on a noisy machine."""

import time
import timeit

import numpy as np


def side_by_side(*jobs, rounds=21, least_seconds=0.02, rest=0, warm=False):
    """The median seconds per call of each job. They take turns, so that a slow spell hits all alike.

    `rest` is a pause before each turn, in which the last job's BLAS threads stop spinning. If `warm`, a turn starts
    with an untimed call: a virtual machine takes idle memory back, and getting it again can take longer than the job.
    """

    def turn(job, calls):
        time.sleep(rest)
        if warm:
            job()
        return timeit.timeit(job, number=calls) / calls

    calls = [max(1, int(max(least_seconds, rest) / min(turn(job, 1), turn(job, 1)))) for job in jobs]
    return np.median([list(map(turn, jobs, calls)) for _ in range(rounds)], axis=0)
