data {
  array[20, 100] int right;
}
parameters {
  real mu;
  vector<lower=0>[3] tau;
  vector[100] u;
  vector[20] w;
  vector[20] z;
}
transformed parameters {
  vector[100] ability = tau[1] * u;
  vector[20] log_slope = tau[2] * w;
  vector[20] difficulty = mu + tau[3] * z;
}
model {
  mu ~ normal(0, 5);
  tau ~ cauchy(0, 2);
  u ~ std_normal();
  w ~ std_normal();
  z ~ std_normal();
  for (i in 1:20) right[i] ~ bernoulli_logit(exp(log_slope[i]) * (ability - difficulty[i]));
}
