"""Apache TVM, on the CPU."""
