"""Which values of two models correspond. Only the names of their inputs and outputs count as evidence."""
