data {
  int T;
  row_vector[T] counts;
}
parameters {
  real<lower=0> low;
  real<lower=0> rise;
  vector<lower=0, upper=1>[2] stay;
}
model {
  vector[2] rates = [low, low + rise]';
  row_vector[T] if_low = exp(log(rates[1]) * counts - rates[1]);
  row_vector[T] if_high = exp(log(rates[2]) * counts - rates[2]);
  real chance_low = 0.5;
  vector[T] totals;
  // The scaled forward algorithm, as stanli has no hmm_marginal.
  for (t in 1:T) {
    real joint_low = chance_low * if_low[t];
    real joint_high = (1 - chance_low) * if_high[t];
    totals[t] = joint_low + joint_high;
    chance_low = (joint_low * stay[1] + joint_high * (1 - stay[2])) / totals[t];
  }
  rates ~ gamma(2, 0.25);
  stay ~ beta(4, 1);
  target += sum(log(totals));
}
