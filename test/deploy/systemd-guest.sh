#!/bin/busybox sh
# The first process of the machine that scripts/test-systemd.sh boots, and then the test that systemd runs there.
export PATH=/usr/bin:/bin
units=/etc/systemd/system

if [ $$ = 1 ]; then
  /bin/busybox --install -s /bin
  chmod 1777 /tmp
  ip link set lo up
  for target in sysinit basic shutdown; do printf '[Unit]\nDefaultDependencies=no\n' >$units/$target.target; done
  printf '[Service]\nExecStart=/init\nExecStopPost=/bin/poweroff -f\n' >$units/test.service
  exec /lib/systemd/systemd --unit=test.service --default-standard-output=tty --log-target=console --log-level=err --show-status=no
fi

cat >/etc/condor/condor_config <<'END'
CONDOR_HOST = 127.0.0.1
LOCAL_DIR = /var/lib/kuntur
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD
ALLOW_READ = *
ALLOW_WRITE = *
NUM_CPUS = 2
DISK = 10000000
KUNTUR_CONTAINER_RUNTIMES =
KUNTUR_COMMAND_PATIENCE = 200
END
mkdir -m 777 /work
cd /work || exit
printf '#!/bin/sh\necho $$ >>/work/starts.$1\ntrap "touch /work/evicted.$1; exit" TERM\nwhile :; do sleep 1; done\n' >job
chmod 755 job

check() {
  what=$1
  shift
  "$@" && echo "ok: $what" && return
  echo "FAILED: $what"
  tail -n 15 /var/lib/kuntur/log/*Log
  exit 1
}
within() {
  for _ in $(seq 600); do "$@" && return; sleep 1; done
  return 1
}
install() {
  ln -sf "/opt/$1/bin/kuntur" /usr/bin/kuntur
  cp "/opt/$1"/deploy/systemd/* $units
  systemctl daemon-reload
}
starts() { grep -c '"started"' /var/lib/kuntur/log/MasterLog 2>/dev/null; }
has_started() { [ "$(starts)" -gt "$1" ] 2>/dev/null; }
# Runs a command after which a new supervisor is due.
renew() { before=$(starts) || before=0; "$@" && within has_started "$before"; }
submit() {
  printf 'executable = job\narguments = %s\nrequest_memory = 64\nshould_transfer_files = NO\nqueue\n' "$1" >job.sub
  su user -c '/usr/bin/node /usr/bin/kuntur submit -terse job.sub' && within test -s "starts.$1" && within runs "$1"
}
runs() { [ "$(wc -l <"starts.$1")" = 1 ] && kill -0 "$(cat "starts.$1")" && [ "$(kuntur q -allusers "$1" -af JobStatus)" = 2 ]; }
is_limited() { [ "$(cat "/sys/fs/cgroup$(cut -d: -f3 "/proc/$(cat "starts.$1")/cgroup")/memory.max")" -lt 200000000 ]; }
jobs_unit_is() { [ "$(systemctl is-active kuntur-jobs)" = "$1" ]; }

systemctl --version | head -1
install old
check "the last release starts" renew systemctl start kuntur
check "its job runs" submit 1
check "with a limit" is_limited 1
install new
check "the upgrade restarts the service" renew systemctl restart kuntur
check "and keeps the job" runs 1
check "a new job runs" submit 2
check "a restart succeeds" renew systemctl restart kuntur
check "and keeps the job" runs 2
check "and its limit" is_limited 2
check "a killed supervisor is replaced" renew systemctl kill --kill-who=main -s KILL kuntur
check "and the old job runs on" runs 1
check "and the new one" runs 2
check "a stop succeeds" systemctl stop kuntur
check "and evicts the jobs" test -e evicted.1 -a -e evicted.2
check "and ends the jobs' unit" within jobs_unit_is inactive
check "and leaves no cgroup" test -z "$(ls /sys/fs/cgroup/system.slice | grep kuntur)"
echo "All systemd tests passed."
