data {
  int N_died;
  int N_censored;
  matrix[N_died, 5] X_died;
  matrix[N_censored, 5] X_censored;
  vector[N_died] time_died;
  vector[N_censored] time_censored;
}
parameters {
  vector[5] beta;
  real<lower=0> shape;
}
model {
  beta ~ normal(0, 5);
  shape ~ gamma(2, 1);
  time_died ~ weibull(shape, exp(X_died * beta));
  target += weibull_lccdf(time_censored | shape, exp(X_censored * beta));
}
