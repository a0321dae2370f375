"""The machine: child processes and their clean-up, atomic files, limits, and facts about the host."""
