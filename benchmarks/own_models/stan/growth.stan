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
  vector[30] level;
  vector[30] slope;
}
model {
  mu ~ normal(0, 5);
  tau ~ normal(0, 2);
  target += log1m(square(rho));
  sigma ~ normal(0, 2);
  level ~ normal(mu[1], tau[1]);
  slope ~ normal(mu[2] + rho * tau[2] / tau[1] * (level - mu[1]), tau[2] * sqrt(1 - square(rho)));
  y ~ normal(level[child] + slope[child] .* age, sigma);
}
