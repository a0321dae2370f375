"""What becomes of a suite's results: their folder, merging, and known failures."""
