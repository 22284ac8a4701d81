"""One module for each source of table rows."""
