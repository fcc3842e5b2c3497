#!/usr/bin/env bash
# Starts a mesh, runs a command with the mesh's endpoint as its last argument, and stops the mesh.
# Usage: with-mesh.sh MESHCAST CONFIG COMMAND...
set -euo pipefail

exec 3< <(exec "$1" up "$2" --listen 'tcp://127.0.0.1:*')
broker=$!
trap 'kill "$broker" 2>/dev/null && wait "$broker"' EXIT
read -r _ endpoint <&3
"${@:3}" "$endpoint"
