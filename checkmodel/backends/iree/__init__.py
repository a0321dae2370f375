"""IREE, on the CPU."""
