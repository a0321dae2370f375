"""A folder that shows one culprit anywhere."""
