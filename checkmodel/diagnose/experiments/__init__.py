"""What a diagnosis may try, and how each try is judged."""
