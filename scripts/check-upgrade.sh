#!/usr/bin/env bash
# Upgrades live pools as docs/deployment.md says, and checks that nothing is lost and that no job starts twice.
# Needs root. Both folders come from `kuntur link`, and every account must be able to use them.
#
#   check-upgrade.sh OLD_COMMANDS NEW_COMMANDS [personal | account | root]...      KEEP=1 keeps the pools' files
set -euo pipefail
(($# >= 2 && EUID == 0)) || { sed -n '2,5s/^# \?//p' "$0" >&2; exit 2; }
old=$(realpath "$1") new=$(realpath "$2")
kinds=("${@:3}")
((${#kinds[@]})) || kinds=(personal account root)
user=daemon
umask 022
# Not under /tmp, of which a job may have its own.
top=$(mktemp -d /var/lib/kuntur-upgrade.XXXXXX)
chmod 755 "$top"

fail() {
  echo "FAIL ($kind): $1" >&2
  as_user condor_q -allusers -nobatch >&2 || true
  grep -sh '"level":"\(warn\|error\)"' "$dir"/*/log/*Log | tail -n 15 | cut -c1-400 >&2
  exit 1
}
within() {
  local end=$((SECONDS + 90))
  until "${@:2}"; do
    ((SECONDS < end)) || fail "gave up waiting until $1"
    sleep 0.3
  done
}
same() { [[ $2 == "$3" ]] || fail "$1:"$'\n'"$(diff <(echo "$2") <(echo "$3"))"; }

# on MACHINE ACCOUNT COMMAND...
on() {
  local where=CONDOR_CONFIG=$dir/$1/config
  [[ $kind != personal ]] || where=KUNTUR_HOME=$dir/head
  env -i -C "$work" PATH="$dir/$1/bin:$PATH" HOME="$work" "$where" _CONDOR_NUM_CPUS=8 _CONDOR_MEMORY=8192 \
    _CONDOR_DISK=100000000 _CONDOR_KUNTUR_CONTAINER_RUNTIMES= _CONDOR_KUNTUR_PERSONAL_HTTP_PORT=0 \
    setpriv --reuid "$2" --regid "$2" --clear-groups "${@:3}"
}
as_user() { on head "$user" "$@"; }
as_admin() { on head "$admin" "$@"; }
supervisor_of() { cat "$dir/$1/log/kuntur-master.pid"; }
is_gone() { [[ ! -e /proc/$1 || $(cut -d' ' -f3 "/proc/$1/stat" 2>/dev/null) == Z ]]; }

# As a package manager does it, the new commands take the old ones' paths.
install_release() { find "$2/" -maxdepth 1 ! -type d -exec cp --remove-destination -t "$dir/$1/bin" {} +; }

add_machine() {
  install -d -o "$admin" "$dir/$1"{,/bin}
  machines+=("$1")
  install_release "$1" "$old"
  [[ $kind == personal ]] || cat >"$dir/$1/config" <<END
COLLECTOR_HOST = 127.0.0.1:$port$3
LOCAL_DIR = $dir/$1
DAEMON_LIST = MASTER $2
NETWORK_HOSTNAME = $1.pool.test
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
NO_DNS = true
KUNTUR_ACCESS_PORT = 0
KUNTUR_TOKEN_FILE = $dir/$1/token
UID_DOMAIN = pool.test
ALLOW_READ = *
ALLOW_WRITE = *@\$(UID_DOMAIN)
ALLOW_ADMINISTRATOR = $admin@\$(UID_DOMAIN)
SEC_DEFAULT_AUTHENTICATION = REQUIRED
END
}

start_daemons() {
  if [[ $kind == personal ]]; then as_admin kuntur up; else on "$1" "$admin" condor_master; fi >/dev/null
}

stop_machines() {
  local machine pid
  touch "$work/go"
  for machine in $(printf '%s\n' "${machines[@]}" | tac); do
    pid=$(supervisor_of "$machine" 2>/dev/null) || continue
    # Roles outlive a supervisor that was killed.
    is_gone "$pid" && start_daemons "$machine" && pid=$(supervisor_of "$machine")
    kill -QUIT "$pid" && timeout 30 tail --sleep-interval=0.1 --pid="$pid" -f /dev/null
  done 2>/dev/null || true
}

# describe NAME LINE...
describe() {
  printf '%s\n' 'executable = job' "arguments = $1.\$(Process) $work" "output = $1.\$(Process).out" "log = $1.log" \
    "batch_name = $1" 'request_disk = 1024' "${@:2}"
}
submit() { describe "$@" | as_user condor_submit >/dev/null; }

fill_pool() {
  local shared='should_transfer_files = NO' moved='should_transfer_files = YES' far=''
  [[ $kind != root ]] || far='requirements = Machine == "far.pool.test"'
  cat >"$work/job" <<'END'
#!/bin/sh
echo started >>"$2/$1.starts"
echo before
until [ -e "$2/go" ] || [ "$1" = past.0 ]; do sleep 0.2; done
echo after
echo "$1" >"$1.result"
END
  chmod 755 "$work/job"
  submit past "$shared" queue
  submit shared "$shared" queue
  submit moved "$moved" "$far" queue
  submit streamed "$moved" "$far" 'stream_output = true' queue
  submit held "$shared" 'hold = true' queue
  submit idle "$shared" 'priority = 7' '+Wanted = false' 'requirements = MY.Wanted' queue
  submit late "$shared" 'max_materialize = 1' 'queue 3'
  describe first "$moved" queue >"$work/first.sub"
  describe second "$shared" queue >"$work/second.sub"
  printf '%s\n' 'JOB first first.sub' 'JOB second second.sub' 'PARENT first CHILD second' >"$work/flow.dag"
  as_user condor_submit_dag flow.dag >/dev/null
  as_admin kuntur cap --constraint true --cpus 7 --reason 'from before' >/dev/null
  as_admin condor_userprio -setfactor "$user" 1234 >/dev/null
  [[ $kind == personal ]] || token=$(as_admin kuntur token create --user "$user" 2>/dev/null)
  within "the jobs run" are_running
}

are_running() {
  local name
  for name in shared moved streamed late first; do [[ -s $work/$name.0.starts ]] || return; done
  [[ -s $work/streamed.0.out && $(as_user condor_history -af ClusterId) ]] &&
    (($(as_user condor_q -constraint 'JobStatus == 2 && NumJobStarts > 0' -af ClusterId | wc -l) == 6))
}

# All that the upgrade must leave as it is. DAGMan is left out: it is Kuntur's own program, and is replaced.
state() {
  as_user condor_q -constraint 'JobUniverse != 7' -af:j JobBatchName User JobStatus JobPrio HoldReason NumJobStarts RemoteHost
  as_user condor_history -af:j JobBatchName ExitCode CompletionDate
  as_admin kuntur orders
  as_admin condor_userprio -allusers -af Name PriorityFactor
  [[ $kind == personal ]] || as_admin kuntur token list
}

upgrade() {
  local machine pid
  as_admin kuntur backup "$dir/head/backup" >/dev/null
  for machine in "${machines[@]}"; do
    install_release "$machine" "$new"
    pid=$(supervisor_of "$machine")
    kill -KILL "$pid"
    within "the old supervisor has ended" is_gone "$pid"
    start_daemons "$machine"
  done
  within "every machine is back" are_back
}

are_back() { (($(as_user condor_status -af Machine | sort -u | wc -l) == ${#machines[@]})); }
is_empty() { local jobs; jobs=$(as_user condor_q -af ClusterId) && [[ -z $jobs ]]; }

finish_jobs() {
  local name names=(past.0 shared.0 moved.0 streamed.0 held.0 idle.0 late.{0,1,2} first.0 second.0)
  as_user condor_release -all >/dev/null
  as_user condor_qedit -constraint 'JobBatchName == "idle"' Wanted true >/dev/null
  touch "$work/go"
  within "all jobs have finished" is_empty
  for name in "${names[@]}"; do
    same "what $name did" "started before after $name" "$(cat "$work/$name".{starts,out,result} | xargs)"
  done
  for name in shared moved streamed; do
    same "the events of $name" '000 001 005' "$(grep -o '^0\(00\|01\|04\|05\|12\|24\) ' "$work/$name.log" | xargs)"
  done
  same "the exit codes of the jobs and the DAG" "$((${#names[@]} + 1)) 0" "$(as_user condor_history -af ExitCode | uniq -c | xargs)"
}

# Runs in a subshell, so its variables are its own.
check() {
  kind=$1 admin=$user dir=$top/$1 work=$top/$1/work machines=() token=''
  [[ $kind != root ]] || admin=root
  port=$(node -e 'const s = net.createServer().listen(0, "127.0.0.1", () => s.close(console.log(`${s.address().port}`)))')
  install -d "$dir"
  install -d -o "$user" "$work"
  trap stop_machines EXIT
  add_machine head 'COLLECTOR NEGOTIATOR SCHEDD STARTD' ''
  start_daemons head
  if [[ $kind == root ]]; then
    # With local sockets of another name, it reaches the first machine only by TLS.
    add_machine far STARTD '?sock=far'
    # shellcheck disable=SC2046
    on far root $(as_admin kuntur invite 2>/dev/null) >/dev/null 2>&1
  fi
  fill_pool
  before=$(state)
  upgrade
  same "the upgrade changed the pool" "$before" "$(state)"
  [[ -z $token ]] || as_user env KUNTUR_TOKEN="$token" condor_q >/dev/null || fail "a user's token is refused"
  finish_jobs
  stop_machines
  trap - EXIT
  echo "ok: $kind ($SECONDS s)"
}

checks=()
for kind in "${kinds[@]}"; do
  check "$kind" &
  checks+=($!)
done
status=0
for pid in "${checks[@]}"; do wait "$pid" || status=1; done
if [[ ${KEEP:-} ]]; then echo "The pools' files are in $top."; else rm -rf "$top"; fi
exit "$status"
