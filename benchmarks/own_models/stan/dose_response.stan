data {
  int N;
  vector[N] dose;
  vector[N] response;
}
transformed data {
  vector[N] log_dose = log(dose);
}
parameters {
  real bottom;
  real top;
  real<lower=0> ec50;
  real<lower=0> slope;
  real<lower=0> sigma;
}
model {
  bottom ~ normal(0, 20);
  top ~ normal(100, 30);
  ec50 ~ lognormal(0, 2);
  slope ~ lognormal(0, 0.5);
  sigma ~ cauchy(0, 10);
  response ~ normal(bottom + (top - bottom) * inv_logit(slope * (log_dose - log(ec50))), sigma);
}
