#!/usr/bin/env bash
# Tests the limits on jobs under cgroup v2, in an emulated machine with Debian's cloud kernel.
# Needs Debian on x86-64, and root if a package is missing. The kernel is unpacked into a cache, not installed.
set -euo pipefail
cd "$(dirname "$0")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/kuntur/cloud-kernel
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/root

install_packages() {
  local packages=(qemu-system-x86 busybox-static cpio)
  if [[ -d $cache && $(dpkg-query -W -f '${db:Status-Status}\n' "${packages[@]}" 2>&1 | sort -u) == installed ]]; then
    return
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${packages[@]}" >/dev/null
}

fetch_kernel() (
  [[ -d $cache ]] && return
  cd "$scratch"
  package=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2 }')
  apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package"
  dpkg-deb --fsys-tarfile ./*.deb | tar -x --wildcards '*/vmlinuz-*' '*/brd.ko*'
  mkdir -p kernel "$(dirname "$cache")"
  mv boot/vmlinuz-* kernel/vmlinuz
  find . -path '*/modules/*' -name 'brd.ko*' -exec mv {} kernel/brd.ko \;
  mv kernel "$cache"
)

# Copies a program with the libraries that it is linked to.
add_program() {
  cp "$1" "$root/$2"
  for library in $(ldd "$1" 2>/dev/null | grep -o '/[^ ]*'); do cp --parents "$library" "$root"; done
}

bundle() {
  npx esbuild "$1" --outfile="$root/dist/$2" --bundle --platform=node --log-level=error \
    --define:import.meta.dirname=__dirname --alias:vitest=./test/host/cgroups/guest/vitest.ts
}

make_root() {
  umask 022
  mkdir -p "$root"/{bin,dev,dist,etc,proc,sys,tmp}
  node --input-type=module -e 'import { buildNative } from "./scripts/build-native.js"; buildNative()'
  add_program /bin/busybox bin/busybox
  add_program "$(node -p process.execPath)" bin/node
  for product in dist/kuntur-shim dist/system.node; do add_program "$product" "$product"; done
  cc -pthread -o "$scratch/hog" test/host/runner/hog.c
  add_program "$scratch/hog" bin/hog
  bundle test/host/cgroups/guest/main.ts tests.cjs
  bundle src/main/user-helper.ts user-helper.cjs
  cp test/host/cgroups/guest/init "$cache/brd.ko" "$root"
  printf '%s:x:%d:%d::/:/bin/sh\n' root 0 0 daemon 1 1 user 1000 1000 >"$root/etc/passwd"
  chmod -R a+rX "$root"
  (cd "$root" && find . | cpio --quiet --create --format=newc --owner=0:0) >"$scratch/initramfs"
}

mkdir -p dist
install_packages
fetch_kernel
make_root
timeout --foreground 300 qemu-system-x86_64 -accel tcg -m 1536 -nodefaults -display none -serial stdio -no-reboot \
  -kernel "$cache/vmlinuz" -initrd "$scratch/initramfs" \
  -append 'console=ttyS0 loglevel=1 panic=-1 mitigations=off' </dev/null | tee "$scratch/console"
grep -q '^All cgroup v2 tests passed' "$scratch/console"
