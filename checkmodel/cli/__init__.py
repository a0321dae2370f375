"""The command: arguments in, reports and an exit code out."""
