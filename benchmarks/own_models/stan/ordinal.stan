data {
  int N;
  matrix[N, 4] X;
  array[N] int rating;
}
parameters {
  vector[4] beta;
  real first;
  vector<lower=0>[3] gaps;
}
model {
  vector[4] cutpoints = cumulative_sum(append_row(first, gaps));
  beta ~ normal(0, 2.5);
  cutpoints ~ normal(0, 5);
  rating ~ ordered_logistic_glm(X, beta, cutpoints);
}
