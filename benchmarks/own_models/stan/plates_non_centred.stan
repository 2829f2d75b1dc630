data {
  matrix[40, 3] X;
  array[40] int sown;
  array[40] int sprouted;
}
parameters {
  vector[3] beta;
  real<lower=0> tau;
  vector[40] z;
}
transformed parameters {
  vector[40] log_odds = X * beta + tau * z;
}
model {
  beta ~ normal(0, 5);
  tau ~ exponential(1);
  z ~ std_normal();
  sprouted ~ binomial_logit(sown, log_odds);
}
