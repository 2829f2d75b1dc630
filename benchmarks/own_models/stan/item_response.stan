data {
  array[20, 100] int right;
}
parameters {
  real mu;
  vector<lower=0>[3] tau;
  vector[100] ability;
  vector[20] log_slope;
  vector[20] difficulty;
}
model {
  mu ~ normal(0, 5);
  tau ~ cauchy(0, 2);
  ability ~ normal(0, tau[1]);
  log_slope ~ normal(0, tau[2]);
  difficulty ~ normal(mu, tau[3]);
  for (i in 1:20) right[i] ~ bernoulli_logit(exp(log_slope[i]) * (ability - difficulty[i]));
}
