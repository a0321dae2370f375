"""Finding the pass that commits a fault: by turning passes off, and by judging the IR between them."""
