#!/usr/bin/env bash
# Runs the shipped units under this machine's systemd, as process 1 of an emulated machine with cgroup v2.
# The pool begins on the last release and its unit, and is upgraded to this build. Run `npm run build` first.
#
#   test-systemd.sh RELEASE_FOLDER      the last release's package: the folder that has its bin, dist and deploy
set -euo pipefail
release=$(realpath "${1:?name the folder of the last release}")
cd "$(dirname "$0")/.."
source scripts/emulated-machine.sh

umask 022
mkdir -p "$root"/{bin,usr/bin,dev,etc/{condor,systemd/system},proc,run,sys,tmp,lib/systemd,opt/{old,new}}
add_program /bin/busybox bin/busybox
add_program /lib/systemd/systemd lib/systemd/systemd
[[ ! -e /lib/systemd/systemd-executor ]] || add_program /lib/systemd/systemd-executor lib/systemd/systemd-executor
for program in "$(node -p process.execPath)" /bin/{systemctl,sleep} /usr/bin/env; do
  add_program "$program" "usr/bin/${program##*/}"
done
cp -rL "$release"/{bin,dist,deploy,package.json} "$root/opt/old"
cp -rL bin dist deploy package.json "$root/opt/new"
node -e 'for (const [path, { dev }] of Object.entries(require("./package-lock.json").packages)) if (path && !dev) console.log(path)' |
  tar -ch --ignore-failed-read --exclude={deps,obj,obj.target,test,'*.a','*.ts','*.map'} -T - 2>/dev/null | tar -x -C "$root/opt"
printf '%s:x:%d:%d::/:/bin/sh\n' root 0 0 user 1000 1000 nobody 65534 65534 >"$root/etc/passwd"
printf '%s:x:%d:\n' root 0 user 1000 nogroup 65534 >"$root/etc/group"
cp test/deploy/systemd-guest.sh "$root/init"
boot 'All systemd tests passed' 1800
