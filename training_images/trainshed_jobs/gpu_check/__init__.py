"""`trainshed check-gpu`: a short fit of each recipe, compared with the CPU."""
