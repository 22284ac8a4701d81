"""The built-in recipes and their defaults. DAG parsing imports them, so they import no NumPy."""
