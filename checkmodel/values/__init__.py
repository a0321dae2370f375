"""Plain, frozen values that every layer shares: a case, its options, its results and its errors."""
