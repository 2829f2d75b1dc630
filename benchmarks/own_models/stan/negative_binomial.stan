data {
  int N;
  matrix[N, 2] X;
  array[N] int region;
  vector[N] log_exposure;
  array[N] int count;
}
parameters {
  vector[12] effect;
  vector[2] beta;
  real<lower=0> phi;
}
model {
  effect ~ normal(0, 2);
  beta ~ normal(0, 2);
  phi ~ exponential(0.2);
  count ~ neg_binomial_2_log_glm(X, log_exposure + effect[region], beta, phi);
}
