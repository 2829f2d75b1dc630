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
  vector[80] intercepts;
}
model {
  mu ~ normal(0, 10);
  beta ~ normal(0, 10);
  tau ~ std_normal();
  sigma ~ std_normal();
  intercepts ~ normal(mu, tau);
  y ~ normal(intercepts[county] + beta * upstairs, sigma);
}
