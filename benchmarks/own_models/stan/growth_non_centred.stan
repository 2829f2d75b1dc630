data {
  int N;
  array[N] int child;
  vector[N] age;
  vector[N] y;
}
parameters {
  vector[2] mu;
  vector<lower=0>[2] tau;
  real<lower=-1, upper=1> rho;
  real<lower=0> sigma;
  vector[30] u;
  vector[30] z;
}
transformed parameters {
  vector[30] level = mu[1] + tau[1] * u;
  vector[30] slope = mu[2] + tau[2] * (rho * u + sqrt(1 - square(rho)) * z);
}
model {
  mu ~ normal(0, 5);
  tau ~ normal(0, 2);
  target += log1m(square(rho));
  sigma ~ normal(0, 2);
  u ~ std_normal();
  z ~ std_normal();
  y ~ normal(level[child] + slope[child] .* age, sigma);
}
