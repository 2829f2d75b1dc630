"""The tables, and the targets, from the measurements on disk."""

import math
from typing import NamedTuple

from scipy.stats import gmean

from benchmarks.compare.grid import results

LEAST_LEAD = 2  # over the fastest peer, in geometric mean
LEAST_LOGISTIC_LEAD = 7  # of the mode and covariance alone
MOST_CHECKING = 4  # the checked fit over Laplace's, in geometric mean
MOST_CHECKING_ANYWHERE = 25
LEAST_LOOP_LEAD = 2
MOST_GAUSSIAN_PREDICTION = 1.5
MOST_PREDICTION = 5
HEADINGS = ["Family", "Shape", "By", "Method", "Laplace, ms", "Checked, ms", "Ratio", "Peer", "Its ms", "Lead"]
RATIOS = {
    "checking": "Checked: times as long as Laplace",
    "lead": "Checked: times as fast as the best peer",
    "laplace_lead": "Laplace: times as fast as the best peer",
}


class Cell(NamedTuple):
    """Each of the last three is a result of `measure.timed`, or is empty."""

    family: str
    shape: str
    interface: str
    laplace: dict
    checked: dict
    peer: dict

    @classmethod
    def load(cls, family, shape, interface):
        own, peer = results.load(family, shape, interface), results.load(family, shape, "peers")
        if interface == "formula" and "seconds" in peer:
            peer["seconds"] += results.load("formula", shape).get("seconds", 0)
        return cls(family, shape, interface, own.get("laplace", {}), own.get("checked", {}), peer)

    @property
    def checking(self):
        return _finished(self.checked) / _finished(self.laplace)

    @property
    def lead(self):
        return self.peer.get("seconds", math.nan) / _finished(self.checked)

    @property
    def laplace_lead(self):
        return self.peer.get("seconds", math.nan) / _finished(self.laplace)

    def row(self):
        method = self.checked.get("result", {}).get("method") or self.checked.get("error", "")[:40]
        peer = self.peer.get("name") or self.peer.get("error", "")
        own = [_milliseconds(self.laplace), _milliseconds(self.checked), _figure(self.checking)]
        return table_row([*self[:3], method, *own, peer, _milliseconds(self.peer), _figure(self.lead)])


def _finished(run):
    """fastlap's seconds. A run that failed or was cut off has none, and so fails its targets."""
    return math.nan if run.get("cut") else run.get("seconds", math.nan)


def _figure(value):
    return "" if math.isnan(value) else f"{value:.0f}" if value >= 10 else f"{value:.2g}"


def _milliseconds(run):
    return ("over " if run.get("cut") else "") + _figure(run.get("seconds", math.nan) * 1e3)


def table_row(texts):
    return "| " + " | ".join(texts) + " |"


def print_tables(cells):
    """Every cell, and then the ratios by family and shape, in geometric mean over the interfaces."""
    print(table_row(HEADINGS), table_row(["---"] * len(HEADINGS)), *(cell.row() for cell in cells), sep="\n")
    shapes = list(dict.fromkeys(cell.shape for cell in cells))
    for ratio, title in RATIOS.items():
        print("", table_row([title, *shapes]), table_row(["---"] * (1 + len(shapes))), sep="\n")
        for family in dict.fromkeys(cell.family for cell in cells):
            means = [gmean([getattr(cell, ratio) for cell in cells if cell[:2] == (family, shape)]) for shape in shapes]
            print(table_row([family, *map(_figure, means)]))
    print()


def fit_targets(cells):
    """Rows of a label, a result, a detail, a target and whether it is met, as the other comparisons give."""
    timed = [cell for cell in cells if not math.isnan(cell.checking)]
    complete = len(timed) == len(cells)
    yield "regression grid", f"{len(timed)} cells fitted", "", f"all {len(cells)}", complete
    yield from _lead_target("checked fit, on peers", cells, "lead", LEAST_LEAD)
    logistic = [cell for cell in cells if cell.family == "binomial"]
    yield from _lead_target("logistic Laplace, on peers", logistic, "laplace_lead", LEAST_LOGISTIC_LEAD)
    if timed:
        worst = max(timed, key=lambda cell: cell.checking)
        for ratio, detail, most in [
            (gmean([cell.checking for cell in timed]), f"geometric mean of {len(timed)}", MOST_CHECKING),
            (worst.checking, "at worst: " + " ".join(worst[:3]), MOST_CHECKING_ANYWHERE),
        ]:
            met = complete and ratio <= most
            yield "checked fit, on Laplace", f"{ratio:.2f} times as long", detail, f"at most {most}", met


def _lead_target(label, cells, ratio, least):
    """The geometric mean over the cells that have a peer, and the worst of them, which has no target of its own."""
    raced = [cell for cell in cells if "seconds" in cell.peer]
    leads = {cell[:3]: getattr(cell, ratio) for cell in raced if not math.isnan(getattr(cell, ratio))}
    if not leads:
        return
    lead, worst = gmean(list(leads.values())), min(leads, key=leads.get)
    detail = f"geometric mean of {len(leads)}, with {sum('cut' in cell.peer for cell in raced)} peers cut off"
    yield label, f"{lead:.2f} times as fast", detail, f"at least {least}", lead >= least and len(leads) == len(raced)
    yield label, f"{leads[worst]:.2f} times as fast", "at worst: " + " ".join(worst), "", None


def loop_target(family):
    loop = results.load("loop", family)
    own, peer = loop.get("fastlap", math.nan), loop.get("statsmodels", math.nan)
    lead, detail = peer / own, f"{family}: {own:.2f} s against {peer:.2f} s (statsmodels)"
    return (
        "loop of small formula fits",
        f"{lead:.2f} times as fast",
        detail,
        f"at least {LEAST_LOOP_LEAD}",
        lead >= LEAST_LOOP_LEAD,
    )


def prediction_target(family):
    runs = results.load("predict", family)
    own, plain = _finished(runs.get("fastlap", {})), _finished(runs.get("numpy", {}))
    most = MOST_GAUSSIAN_PREDICTION if family == "gaussian" else MOST_PREDICTION
    detail = f"{family}: {own * 1e3:.0f} ms against {plain * 1e3:.0f}"
    return "predict, 1e6 x 20", f"{own / plain:.2f} times as long", detail, f"at most {most}", own / plain <= most
