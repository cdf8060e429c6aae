#!/usr/bin/env bash
# Tests the limits on jobs under cgroup v2, in an emulated machine.
set -euo pipefail
cd "$(dirname "$0")/.."

source scripts/emulated-machine.sh

bundle() {
  npx esbuild "$1" --outfile="$root/dist/$2" --bundle --platform=node --log-level=error \
    --define:import.meta.dirname=__dirname --alias:vitest=./test/agent/cgroups/guest/vitest.ts
}

make_root() {
  umask 022
  mkdir -p "$root"/{bin,dev,dist,etc,proc,sys,tmp}
  node --input-type=module -e 'import { buildNative } from "./scripts/build-native.js"; buildNative()'
  add_program /bin/busybox bin/busybox
  add_program "$(node -p process.execPath)" bin/node
  for product in dist/kuntur-shim dist/system.node; do add_program "$product" "$product"; done
  cc -pthread -o "$scratch/hog" test/agent/run/hog.c
  add_program "$scratch/hog" bin/hog
  bundle test/agent/cgroups/guest/main.ts tests.cjs
  bundle src/main/user-helper.ts user-helper.cjs
  cp test/agent/cgroups/guest/init "$cache/brd.ko" "$root"
  printf '%s:x:%d:%d::/:/bin/sh\n' root 0 0 daemon 1 1 user 1000 1000 >"$root/etc/passwd"
}

mkdir -p dist
make_root
boot 'All cgroup v2 tests passed' 300
