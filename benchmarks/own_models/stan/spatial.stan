data {
  int N;
  int nonzeros;
  vector[nonzeros] entries;
  array[nonzeros] int columns;
  array[N + 1] int row_starts;
  vector[N] log_expected;
  vector[N] deprivation;
  array[N] int cases;
}
parameters {
  real intercept;
  real slope;
  vector[N] field;
}
model {
  intercept ~ std_normal();
  slope ~ std_normal();
  target += -0.5 * dot_product(field, csr_matrix_times_vector(N, N, entries, columns, row_starts, field));
  cases ~ poisson_log(log_expected + intercept + slope * deprivation + field);
}
