"""Mutators: each proposes one small change of a sketch, or none if it finds no place for it."""
