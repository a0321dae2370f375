"""One folder for each compiler, behind the seam of `api.py`. Nothing above knows a compiler or a flag by name."""
