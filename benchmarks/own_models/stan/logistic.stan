data {
  int N;
  matrix[N, 12] X;
  array[N] int y;
}
parameters {
  real alpha;
  vector[12] beta;
}
model {
  alpha ~ normal(0, 2.5);
  beta ~ normal(0, 2.5);
  y ~ bernoulli_logit_glm(X, alpha, beta);
}
