#!/usr/bin/env bash
# Runs scripts of checks/ on the last commit, each in a fresh Debian root that has no CUDA. It needs
# root and debootstrap. FOLDER keeps the base systems, apt's downloads, the packages and the logs.
# Usage: run.sh FOLDER [CHECK...]
# `wheel` and `installed` take the packages that `clone` made.
# CLONE_TARGETS replaces the latter's `demo test`.
set -euo pipefail

here=$(realpath "$(dirname "$0")")
mkdir -p "$1"/{debs/partial,out}
folder=$(realpath "$1")
root=$folder/root
shift
(($#)) || set -- clone wheel installed git-url clang aarch64 msgpack6

make_root() {
    local base=$folder/$1
    if [ ! -d "$base" ]; then
        rm -rf "$base.new"
        unshare --mount debootstrap --variant=minbase --include=ca-certificates,git,make "$1" "$base.new"
        mv "$base.new" "$base"
    fi
    rm -rf "$root"
    cp -a "$base" "$root"
    cp -r "$here" "$root/package"
    git clone -q --bare --no-hardlinks "$here/../.." "$root/srv/meshcast.git"
    cp /etc/resolv.conf /etc/hosts "$root/etc"
    cp /etc/ssl/certs/ca-certificates.crt "$root/etc/host-certificates.crt"
    echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/throwaway"
    mkdir "$root/out"
}

# Mounts and processes are in namespaces of their own, and end with the check.
run_in_root() {
    # shellcheck disable=SC2016 # for the inner shell
    unshare --mount --pid --fork --kill-child bash -ec '
        mount -t proc proc "$0/proc"
        mount -t tmpfs tmpfs "$0/dev/shm"
        mount -t devpts -o newinstance devpts "$0/dev/pts"
        mount --bind "$0/../debs" "$0/var/cache/apt/archives"
        mount --bind "$0/../out" "$0/out"
        chroot "$0" "$@"
        exit' "$root" env -i HOME=/root LANG=C.UTF-8 PATH=/usr/sbin:/usr/bin \
        PIP_CERT=/etc/host-certificates.crt CLONE_TARGETS="${CLONE_TARGETS:-demo test}" \
        bash -euxo pipefail -c "source /package/common.sh; source /package/checks/$1.sh"
}

for check in "$@"; do
    suite=$(sed -n 's/^# Debian: //p' "$here/checks/$check.sh")
    echo "$check, on $suite: $folder/$check.log"
    (
        trap 'tail -n 40 "$folder/$check.log" >&3' ERR
        set -E
        make_root "$suite"
        run_in_root "$check"
    ) 3>&2 >"$folder/$check.log" 2>&1
done
rm -rf "$root"
echo "Passed: $*"
