"""Log-partition functions, log-density likelihoods and the evidence for their smoothness."""
