"""Runs a choice of the grid's cells, saving each result as it comes."""

import math
import sys

from benchmarks.compare.grid import measure, problems, report, results

PARTS = ["fits", "loop", "predict"]
SIDES = ["fastlap", "peers"]
WORDS = [*PARTS, *SIDES, *problems.FAMILIES, *problems.SHAPES, *problems.INTERFACES, "report"]
PEER_CAP = 5  # seconds
OWN_LIMIT = 60
# A peer is also cut off once it has taken this many times as long as fastlap's checked fit, or LEAST_CAP seconds.
AMPLE_LEAD = 30
LEAST_CAP = 1
# Fits of this shape take most of the grid's time. So one by formula counts as that by arrays plus the time to read the
# formula, as a peer's always does. The word `formula` alone times it whole.
SLOWEST_SHAPE = "20000x1000"


def regression_grid(words=(), cap=PEER_CAP, limit=OWN_LIMIT):
    """Measure what the words choose, print the tables, and yield a row for each target."""

    def chosen(names):
        return [name for name in names if name in words] or list(names)

    families, shapes, interfaces = map(chosen, [problems.FAMILIES, problems.SHAPES, problems.INTERFACES])
    names_cells = any(word in words for word in [*problems.FAMILIES, *problems.SHAPES, *problems.INTERFACES])
    parts = [part for part in PARTS if part in words] or (["fits"] if names_cells else PARTS)
    sides = [] if "report" in words else chosen(SIDES)
    for interface in problems.INTERFACES if sides else ():  # so that the children find the modules imported
        problems.simulate("binomial", 50, 2).fit(interface)

    if "fits" in parts:
        for shape in shapes if sides else ():
            _run_shape(shape, families, interfaces, sides, cap, limit)
        cells = [report.Cell.load(family, shape, by) for family in families for shape in shapes for by in interfaces]
        report.print_tables(cells)
        yield from report.fit_targets(cells)
    for family in families if "predict" in parts else ():
        if family in measure.INVERSE_LINKS:
            if "fastlap" in sides:
                results.save(("predict", family), measure.prediction(family, limit))
            yield report.prediction_target(family)
    for family in families if "loop" in parts else ():
        if family in measure.LOOP_PEERS:
            if "fastlap" in sides:
                results.save(("loop", family), measure.loop_of_small_fits(family))
            yield report.loop_target(family)


def _run_shape(shape, families, interfaces, sides, cap, limit):
    reading = None
    for family in families:
        problem = problems.simulate(family, *problems.SHAPES[shape])
        for interface in interfaces if "fastlap" in sides else ():
            if interface == "formula" and shape == SLOWEST_SHAPE and "arrays" in interfaces:
                reading = measure.own_formula_reading(problem, limit) if reading is None else reading
                runs = results.load(family, shape, "arrays")
                runs = {key: run | {"seconds": run.get("seconds", math.nan) + reading} for key, run in runs.items()}
            else:
                runs = measure.fastlap_fits(problem, interface, limit)
            results.save((family, shape, interface), runs)
        if "peers" in sides:
            own = results.load(family, shape, interfaces[0])
            wait = min(cap, max(AMPLE_LEAD * own.get("checked", {}).get("seconds", cap), LEAST_CAP))
            slopes = own.get("laplace", {}).get("result", {}).get("slopes")
            results.save((family, shape, "peers"), measure.fastest_peer(problem, wait, slopes))
            if family == families[0]:
                results.save(("formula", shape), measure.formula_reading(problem, cap))
        for interface in interfaces:
            print(report.Cell.load(family, shape, interface).row(), file=sys.stderr, flush=True)
