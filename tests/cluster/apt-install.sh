#!/usr/bin/env bash
# apt-install.sh PACKAGE...   installs those of Debian's packages that are missing
set -euo pipefail
[[ $(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed) == "$#" ]] && exit
if ((EUID != 0)); then
  echo "Start Docker, or run this as root: without Docker it needs $*." >&2
  exit 1
fi
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
