#!/usr/bin/env bash
# build-images.sh TARGET...   builds each of the Dockerfile's targets as localhost/trainshed-TARGET:dev
# Uses Docker where it runs. Otherwise buildah, on a Debian base made here: that needs root, but no
# image registry. Both keep a layer for as long as the hash of its inputs is unchanged.
# IMAGE_PLATFORM is that of the cluster's nodes: linux/amd64 by default, this machine's if empty.
set -euo pipefail
cd "$(dirname "$0")/../.."
IMAGE_PLATFORM=${IMAGE_PLATFORM-linux/amd64}
PACKAGES=libstdc++6,ca-certificates,passwd
CERTIFICATES=/etc/ssl/certs/ca-certificates.crt

make_base() {
  local archive container prefix
  prefix=$(scripts/fetch-python.sh) # Debian 12 has only Python 3.11
  archive=$(mktemp --suffix .tar)
  mmdebstrap --quiet --variant=essential --include=$PACKAGES bookworm "$archive"
  container=$(buildah from scratch)
  buildah add --quiet "$container" "$archive" /
  buildah add --quiet "$container" "$prefix" "$prefix" # a conda prefix is not relocatable
  buildah run --isolation chroot "$container" ln -s "$prefix/bin/python3" /usr/local/bin/
  buildah config --env "SSL_CERT_FILE=$CERTIFICATES" "$container" # not conda's own CA bundle
  buildah commit --quiet --rm "$container" "$BASE" >/dev/null
  rm "$archive"
}
BASE_INPUTS="$PACKAGES $(<.python-version) $(declare -f make_base)"
BASE=localhost/trainshed-base:$(sha256sum <<<"$BASE_INPUTS" | cut -c-12)

if docker info >/dev/null 2>&1; then
  build=(docker build ${IMAGE_PLATFORM:+--platform "$IMAGE_PLATFORM"})
else
  native_platform=linux/$(dpkg --print-architecture)
  if [[ ${IMAGE_PLATFORM:-$native_platform} != "$native_platform" ]]; then
    echo "Without Docker, IMAGE_PLATFORM must be $native_platform, not $IMAGE_PLATFORM." >&2
    exit 2
  fi
  tests/cluster/apt-install.sh buildah mmdebstrap
  buildah inspect --type image "$BASE" >/dev/null 2>&1 || make_base
  build=(buildah build --layers --isolation chroot --pull-never --build-arg "BASE=$BASE"
    --volume "$CERTIFICATES:$CERTIFICATES:ro")
fi

for target in "$@"; do
  echo "Building trainshed-$target" >&2
  "${build[@]}" --quiet --file training_images/Dockerfile --target "$target" \
    --tag "localhost/trainshed-$target:dev" .
done
