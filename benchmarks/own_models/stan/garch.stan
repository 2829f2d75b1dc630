data {
  int T;
  vector[T] r;
  real first_variance;
}
parameters {
  real mu;
  real<lower=0> omega;
  real<lower=0, upper=1> alpha;
  real<lower=0, upper=1> share;
}
model {
  real persistence = share * (1 - alpha);
  vector[T] news = omega + alpha * square(r - mu);
  vector[T] sigma2;
  sigma2[1] = first_variance;
  for (t in 2:T) {
    sigma2[t] = news[t - 1] + persistence * sigma2[t - 1];
  }
  mu ~ std_normal();
  omega ~ std_normal();
  share ~ beta(3, 2);
  r ~ normal(mu, sqrt(sigma2));
}
