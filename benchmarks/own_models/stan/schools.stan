data {
  vector[8] y;
  vector[8] errors;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[8] effects;
}
model {
  mu ~ normal(0, 5);
  tau ~ cauchy(0, 5);
  effects ~ normal(mu, tau);
  y ~ normal(effects, errors);
}
