data {
  vector[500] returns;
}
parameters {
  real mu;
  real<lower=-1, upper=1> phi;
  real<lower=0> sigma;
  vector[500] z;
}
transformed parameters {
  vector[500] h = sigma * z;
  h[1] /= sqrt(1 - square(phi));
  for (t in 2:500) h[t] += phi * h[t - 1];
  h += mu;
}
model {
  mu ~ cauchy(0, 10);
  sigma ~ cauchy(0, 5);
  z ~ std_normal();
  returns ~ normal(0, exp(h / 2));
}
