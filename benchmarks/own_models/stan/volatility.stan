data {
  vector[500] returns;
}
parameters {
  real mu;
  real<lower=-1, upper=1> phi;
  real<lower=0> sigma;
  vector[500] h;
}
model {
  mu ~ cauchy(0, 10);
  sigma ~ cauchy(0, 5);
  h[1] ~ normal(mu, sigma / sqrt(1 - square(phi)));
  h[2:500] ~ normal(mu + phi * (h[1:499] - mu), sigma);
  returns ~ normal(0, exp(h / 2));
}
