"""Split assignment as a pure function of the ledger and the current examples."""
