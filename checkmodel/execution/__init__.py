"""Running backends: child processes, deadlines and the cache."""
