#!/usr/bin/env bash
# Replaces .venv with an empty environment of the Python in .python-version. It uses $PYTHON or an
# interpreter on PATH if one has that version, and otherwise fetches one.
set -euo pipefail
cd "$(dirname "$0")/.."
version=$(<.python-version)

create_venv() { # INTERPRETER
  [[ $("$1" --version) == "Python $version."* ]] && "$1" -m venv --clear .venv
}

echo "Creating .venv with Python $version."
for interpreter in ${PYTHON:+"$PYTHON"} "python$version" python3; do
  create_venv "$interpreter" &>/dev/null && exit
done

echo "Found no usable Python $version; fetching it from conda-forge."
log_file=$(mktemp)
if ! { prefix=$(scripts/fetch-python.sh) && create_venv "$prefix/bin/python3"; } &>"$log_file"; then
  echo "Install Python $version with its venv module, as python$version on PATH:" \
    "fetching it failed (see $log_file)." >&2
  exit 1
fi
rm "$log_file"
