"""Settings for Hypothesis. FASTLAP_EXAMPLES multiplies the number of examples, for a longer search."""

import os

from hypothesis import HealthCheck, settings


def examples(count):
    return settings(
        max_examples=count * int(os.environ.get("FASTLAP_EXAMPLES", "1")),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
