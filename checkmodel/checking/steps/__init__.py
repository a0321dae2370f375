"""Models with state: what is fed back, and the chains of steps that a check runs."""
