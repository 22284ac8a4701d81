"""The recipes `trees` and `ensemble`: boosted trees, alone or blended with dense networks."""
