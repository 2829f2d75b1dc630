"""Markov chain Monte Carlo, the last rung of the ladder.

- `precise_run` lengthens a run until `shortfall` finds that it keeps the promise.
- `warmup` chooses and tunes the sampler of the `chains`. `gradient_metric` learns their metric from gradients, and
  `metrics` holds it in its cheapest form.
- `funnels` checks that no neck was missed. It follows each of the `scales` along Gaussians for the other coordinates.
- `trail` keeps some draws on the internal scale, for the evidence.
"""
