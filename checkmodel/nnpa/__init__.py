"""A simulation of the NNPA accelerator: a graph rewrite that rounds to DLFloat16."""
