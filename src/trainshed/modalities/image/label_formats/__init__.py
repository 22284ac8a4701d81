"""One module for each labelling tool whose export is read."""
