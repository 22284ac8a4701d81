"""The project file's sections that depend on no registry, and their validation messages."""
