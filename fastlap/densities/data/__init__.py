"""A sample as users hold it, and what its ties mean: rounding, heaps, atoms or repeated rows.

In the order of use:

- reading.py checks x and its weights, and makes the `Sample` of observations.py. options.py checks the other arguments.
- sketch.py summarises a column. Every later judgement of ties reads this sketch, and not the data.
- discreteness.py and point_masses.py say which values are atoms.
- With `censored`, sides.py checks the codes, and censoring.py sets the exact rows apart from the limits of censored.py.
  horizons.py says where such data end, and product_limit.py has their Kaplan-Meier estimate.
- column.py describes the rest. ties.py explains its ties, with the help of grids.py, heaps.py and lattices.py.
- graded.py lets one pass over a large sample serve all the maps that are proposed.
- placement.py reduces the data to sufficient statistics, once a map to [0, 1] has been proposed.

The thresholds of these rules are judgements, unless a comment derives one. Each trades a missed rounding or atom
against a false one. The tests hold them to samples whose true law is known.
"""
