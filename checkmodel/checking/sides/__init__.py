"""What computes a trial's outputs."""
