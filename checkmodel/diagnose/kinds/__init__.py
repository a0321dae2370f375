"""What kind of difference it is, and which side is wrong."""
