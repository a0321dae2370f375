"""One module for each compiler: it identifies itself, reads its flags, and compiles."""
