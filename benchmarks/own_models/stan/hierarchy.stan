data {
  int N;
  matrix[N, 2] X;
  array[N] int school;
  array[N] int passed;
}
parameters {
  real mu;
  vector[2] beta;
  real<lower=0> tau;
  vector[60] z;
}
model {
  vector[60] intercepts = mu + tau * z;
  mu ~ normal(0, 2.5);
  beta ~ normal(0, 2.5);
  tau ~ std_normal();
  z ~ std_normal();
  passed ~ bernoulli_logit_glm(X, intercepts[school], beta);
}
