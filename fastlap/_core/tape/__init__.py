"""The replay of a recorded function, forwards for its value and backwards for its gradient.

`operation.pxd` is the contract that each kind of operation fulfils. `cells` is how a record names its numbers,
`assembler` lays its steps out as a `program`, and `replay` makes a target of the programs for its paths.
"""
