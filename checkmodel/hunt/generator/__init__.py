"""Small valid models: idioms, changed in a few places. Nothing here knows a compiler or a bug."""
