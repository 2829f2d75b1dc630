data {
  int N;
  array[N] real x;
  vector[N] y;
}
transformed data {
  vector[N] zeros = rep_vector(0, N);
}
parameters {
  real<lower=0> amplitude;
  real<lower=0> length_scale;
  real<lower=0> noise;
}
model {
  matrix[N, N] K = add_diag(gp_exp_quad_cov(x, amplitude, length_scale), square(noise));
  amplitude ~ normal(0, 2);
  length_scale ~ inv_gamma(5, 5);
  noise ~ std_normal();
  y ~ multi_normal_cholesky(zeros, cholesky_decompose(K));
}
