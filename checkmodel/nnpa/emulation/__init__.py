"""What NNPA code needs in order to run under qemu: the calls of zDNN, and three instructions."""
