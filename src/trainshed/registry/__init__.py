"""The model registry: a project's numbered versions and its champion."""
