"""The public functions, and a check with its diagnosis for the command and suites."""
