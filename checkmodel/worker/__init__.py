"""The child process that loads and runs models: one small loader for each backend."""
