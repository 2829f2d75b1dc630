data {
  int N;
  array[N] int county;
  vector[N] upstairs;
  vector[N] y;
}
parameters {
  real mu;
  real beta;
  real<lower=0> tau;
  real<lower=0> sigma;
  vector[80] z;
}
transformed parameters {
  vector[80] intercepts = mu + tau * z;
}
model {
  mu ~ normal(0, 10);
  beta ~ normal(0, 10);
  tau ~ std_normal();
  sigma ~ std_normal();
  z ~ std_normal();
  y ~ normal(intercepts[county] + beta * upstairs, sigma);
}
