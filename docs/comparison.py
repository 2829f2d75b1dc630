"""Whether the output that a page shows is what its code prints now.

Words must be the same, whatever the spaces between them. Numbers cannot be: another CPU rounds differently, and a
sampler then takes another path, just as it would with another seed. Each of two such answers is within the promise of
`fit`, so they are within twice that of each other. That sets the first three tolerances below. A number that has a
decimal point may also differ by one in its last digit, since both were rounded.
"""

import math
import re
from collections.abc import Iterator
from decimal import Decimal

# For a row of a table that gives a posterior sd, or an interval from which one follows.
MEAN_SDS = 0.2
SD_SHARE = 0.2
END_SDS = 0.4
INTERVAL_SDS = 3.92  # the width of a normal's 95% interval
# Any other number comes with no sd. The pages show such numbers to few enough digits that other seeds stay within this.
OTHER_SHARE = 0.05
# A sampler's diagnostics are mostly noise. It adds draws in rounds that can double them, and a Pareto k has a standard
# error of about 0.1.
DRAWS_FACTOR = 3
DIAGNOSTIC_ERROR = 0.4

# A number, unless it is part of a name such as x2 or theta[2].
NUMBER = re.compile(r"(?<![\w.])(?<!\w\[)(-?\d+\.?\d*(?:e[-+]?\d+)?)(?![\w.]*[A-Za-z])")
COUNTED_THING = re.compile(r" +(?!to\b|and\b)[A-Za-z]")  # as in "272 observations", which must be exact
DIAGNOSTICS = re.compile(r"Pareto k|R-hat|importance draws")
ENDS = [("low", "high"), ("2.5%", "97.5%")]
CENTRES = ["mean", "value", "density", "probability"]


def differences(shown: str, printed: str) -> list[str]:
    """A message for each line that differs by more than is allowed."""
    old, new = ([line for line in text.splitlines() if line.strip()] for text in (shown, printed))
    if len(old) != len(new):
        return [f"The page shows {len(old)} lines, and the code prints {len(new)}:\n{printed}"]
    faults, headings = [], []
    for before, now in zip(old, new, strict=True):
        if any(low in before.split() and high in before.split() for low, high in [*ENDS, ("mean", "sd")]):
            headings = before.split()
        if not _agree(before, now, headings):
            faults.append(f"shown:   {before}\nprinted: {now}")
    return faults


def _agree(shown: str, printed: str, headings: list[str]) -> bool:
    old, new = NUMBER.split(shown), NUMBER.split(printed)
    if ["".join(words.split()) for words in old[::2]] != ["".join(words.split()) for words in new[::2]]:
        return False
    allowed = list(_tolerances(shown, old))
    if in_table := _tolerances_in_table(shown, headings):
        allowed[-len(in_table) :] = in_table
    return all(abs(float(a) - float(b)) <= most for a, b, most in zip(old[1::2], new[1::2], allowed, strict=True))


def _tolerances(line: str, parts: list[str]) -> Iterator[float]:
    """`parts` are words and numbers in turn."""
    for number, following in zip(parts[1::2], parts[2::2], strict=True):
        size, is_whole = abs(float(number)), number.lstrip("-").isdigit()
        if DIAGNOSTICS.search(line):
            yield (DRAWS_FACTOR - 1) * size if is_whole else DIAGNOSTIC_ERROR
        elif is_whole:
            yield 0 if COUNTED_THING.match(following) else OTHER_SHARE * size
        else:
            yield OTHER_SHARE * size + _last_digit(number)


def _tolerances_in_table(line: str, headings: list[str]) -> list[float]:
    """One for each column, or none if the line is not a row of numbers under these headings."""
    cells = line.split()[-len(headings) :]
    if not headings or len(cells) < len(headings) or not all(map(NUMBER.fullmatch, cells)):
        return []
    row = dict(zip(headings, map(float, cells), strict=True))
    sd = row["sd"] if "sd" in row else next(row[high] - row[low] for low, high in ENDS if low in row) / INTERVAL_SDS
    in_sds = {"sd": SD_SHARE} | dict.fromkeys(CENTRES, MEAN_SDS) | {end: END_SDS for pair in ENDS for end in pair}
    return [
        (in_sds[heading] * sd if heading in in_sds else OTHER_SHARE * abs(row[heading])) + _last_digit(cell)
        for heading, cell in zip(headings, cells, strict=True)
    ]


def _last_digit(number: str) -> float:
    """One unit in it, and a little for the rounding of a float."""
    return math.pow(10, int(Decimal(number).as_tuple().exponent)) * (1 + 1e-9)
