data {
  int N;
  vector[N] x;
  vector[N] y;
  vector[N] yerr;
}
transformed data {
  vector[N] stated_variance = square(yerr);
}
parameters {
  real<lower=-5, upper=1> slope;
  real<lower=0, upper=10> intercept;
  real<lower=-10, upper=1> log_excess;
}
model {
  vector[N] line = slope * x + intercept;
  y ~ normal(line, sqrt(stated_variance + square(line) * exp(2 * log_excess)));
}
