"""Choosing shapes, drawing inputs, and checking the ones that users give."""
