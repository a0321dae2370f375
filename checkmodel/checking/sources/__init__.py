"""Where a check's trials come from."""
