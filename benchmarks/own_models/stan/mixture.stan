data {
  int N;
  vector[N] y;
}
parameters {
  real mu1;
  real<lower=0> gap;
  vector<lower=0>[2] sigma;
  real<lower=0, upper=1> w;
}
model {
  real mu2 = mu1 + gap;
  mu1 ~ normal(0, 5);
  mu2 ~ normal(0, 5);
  sigma ~ lognormal(0, 1);
  w ~ beta(2, 2);
  for (n in 1:N) {
    target += log_mix(w, normal_lpdf(y[n] | mu1, sigma[1]), normal_lpdf(y[n] | mu2, sigma[2]));
  }
}
