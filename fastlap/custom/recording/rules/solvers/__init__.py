"""The solvers that call a function of the user's. Each is one compiled step, with a record of that function inside.

- `odes`, `quadrature`: the arguments and results of SciPy's functions.
- `ode_methods`: which method solves a differential equation, and to what tolerance.
- `inner_paths`: records the user's function along all its branches.
- `inner_steps`: compiles those of its steps that depend on the solver's time and state.
"""
