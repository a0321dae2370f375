"""The NNPA accelerator: its number format and limits, a simulation of that format, and an emulation of its calls."""
