"""Python loads this into every process of `make sanitize`.

A failed bounds check in a noexcept function cannot raise, and the function just returns. This files it with the
sanitizers' reports.
"""

import os
import sys


def report(unraisable):
    with open(f"{os.environ['FASTLAP_REPORTS']}/unraisable.{os.getpid()}", "a") as file:
        print(
            f"{unraisable.exc_value!r} in {unraisable.object!r}, during {os.getenv('PYTEST_CURRENT_TEST')}", file=file
        )


sys.unraisablehook = report
