functions {
  vector sir(real t, vector state, real beta, real gamma, real population) {
    real infections = beta * state[1] * state[2] / population;
    real recoveries = gamma * state[2];
    return [-infections, infections - recoveries, recoveries]';
  }
}
data {
  int T;
  array[T] real days;
  array[T] int cases;
  real population;
}
parameters {
  real<lower=0> beta;
  real<lower=0> gamma;
  real<lower=0, upper=population> seeds;
}
model {
  array[T] vector[3] states = ode_rk45(sir, [population - seeds, seeds, 0]', 0, days, beta, gamma, population);
  beta ~ lognormal(0, 0.7);
  gamma ~ lognormal(log(0.3), 0.7);
  seeds ~ lognormal(log(2), 1);
  cases ~ poisson(states[:, 2]);
}
