#!/usr/bin/env bash
# Installs the Python of .python-version from conda-forge into the cache, and prints its prefix.
# Needs any python3 with the venv module, and no root.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT
cd "$temporary_directory" # in the repository, pyenv's python3 would demand the missing version

python3 -m venv venv >&2
venv/bin/pip install --quiet --disable-pip-version-check \
  --constraint "$repository/constraints.txt" py-rattler >&2
PYTHONPATH=$repository venv/bin/python -c \
  'import sys, tests.support.programs as p; print(p.install_packages(*sys.argv[1:]))' \
  "python=$(<"$repository/.python-version")" python-gil
