"""Read access to users' files: directories, S3 prefixes, archives and delimited text."""
