"""What a model shows about itself: types, sizes, and the values that its inputs may and should take."""
