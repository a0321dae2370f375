"""Cutting a failing model down to the nodes that it takes to fail."""
