#!/usr/bin/env bash
# Builds the image recipes with buildah and runs their entry points. Needs Debian and root.
# With no BASE it makes one with debootstrap, so that no container registry is needed.
set -euo pipefail
cd "$(dirname "$0")/../.."

work=$(mktemp -d)
export BUILDAH_ISOLATION=chroot
build() { buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs "$@"; }
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf --one-file-system "$work"' EXIT

if [ -z "${BASE:-}" ]; then
  BASE=localhost/base
  base=$(build from scratch)
  root=$(build mount "$base")
  debootstrap --variant=minbase --include=python3-venv,ca-certificates bookworm "$root" >/dev/null
  chroot "$root" python3 -m venv /usr/local
  cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/pip.crt"
  build config --env PIP_CERT=/etc/ssl/pip.crt --env DO_NOT_TRACK=1 \
    --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$base"
  build commit --quiet --rm "$base" "$BASE"
fi

mkdir -m 777 "$work/shared"
start() {
  build build --quiet --build-arg BASE="$BASE" -f "deployments/images/$1.Dockerfile" -t "$1" .
  container=$(build from --pull-never "$1")
}
inside() { build run --volume "$work/shared:/shared" --env WOODLOT_HOME=/shared/store "$container" -- "$@"; }

start cpu
inside woodlot run deployments/iris.yaml
inside sh -c 'dask scheduler --help && dask worker --help && prefect flow-run execute --help' >/dev/null
inside python -c 'import kr8s, s3fs, woodlot.compute.managers.orphan'
model=$(cd "$work" && dirname shared/store/artifacts/forest-*/*/model.json)

start serve
entry=$(build inspect --format '{{range .OCIv1.Config.Entrypoint}}{{.}} {{end}}' "$container")
port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
# shellcheck disable=SC2086
inside timeout 60 env AIP_STORAGE_URI="/$model" AIP_HTTP_PORT="$port" $entry --host 127.0.0.1 &
curl --silent --show-error --fail --noproxy '*' --retry 50 --retry-delay 1 --retry-connrefused \
  "127.0.0.1:$port/predict" -d '{"instances": [[5.1, 3.5, 1.4, 0.2]]}' | grep '"prediction":"setosa"'
wait || true

start cuda
inside woodlot devices
inside woodlot run deployments/iris.yaml --force
inside sh -c 'dask cuda worker --help && python -c "import cupy"' >/dev/null
echo "The three images build, and their entry points run."
