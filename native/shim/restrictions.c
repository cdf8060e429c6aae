// What a site denies its jobs: the sight of other processes, the network, setuid programs, cores and address space.
#include "shim.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_CORES 8192

static bool write_text(const char *path, const char *text) {
  int fd = open(path, O_WRONLY | O_CLOEXEC);
  return fd >= 0 && write(fd, text, strlen(text)) > 0 && close(fd) == 0;
}

// An account other than root gets the right to make namespaces in one of its own. The job loses it at its exec.
static bool enter_user_namespace(void) {
  char user[32], group[32];
  snprintf(user, sizeof user, "%u %u 1", geteuid(), geteuid());
  snprintf(group, sizeof group, "%u %u 1", getegid(), getegid());
  return unshare(CLONE_NEWUSER) == 0 && write_text("/proc/self/setgroups", "deny") &&
         write_text("/proc/self/uid_map", user) && write_text("/proc/self/gid_map", group);
}

// The job's processes can still talk to each other, over a loopback device of their own.
static bool leave_network(void) {
  if (unshare(CLONE_NEWNET) < 0) return false;
  struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
  int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  return fd >= 0 && ioctl(fd, SIOCSIFFLAGS, &loopback) == 0 && close(fd) == 0;
}

// Process 1 ignores most signals, so that is not the job but this. It reaps orphans, which counts their usage.
static _Noreturn void be_init(void) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setsid();
  // It must not keep the record locked.
  close_inherited_descriptors();
  close(AGENT_FD);
  sigset_t child;
  sigemptyset(&child);
  sigaddset(&child, SIGCHLD);
  for (;; sigwaitinfo(&child, NULL))
    while (waitpid(-1, NULL, WNOHANG | __WALL) > 0) continue;
}

// For a shim, before it forks the job. The job is then process 2 of its namespace, and still the shim's own child.
bool enter_namespaces(const struct restrictions *restrictions, pid_t *init) {
  if (!restrictions->hides_processes && !restrictions->denies_network) return true;
  if (geteuid() != 0 && !enter_user_namespace()) return false;
  if (restrictions->denies_network && !leave_network()) return false;
  if (restrictions->denies_network && restrictions->chirp_port && !start_relay(restrictions->chirp_port)) return false;
  if (!restrictions->hides_processes) return true;
  if (unshare(CLONE_NEWPID) < 0 || (*init = fork()) < 0) return false;
  if (*init == 0) be_init();
  return true;
}

bool mount_own_processes(void) {
  return leave_host_mounts() && mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == 0;
}

// Exits with the errno if jobs cannot have a namespace of this kind, "pid" or "net".
int test_namespace(const char *kind) {
  if (strcmp(kind, "net") == 0) return enter_namespaces(&(struct restrictions){.denies_network = true}, NULL) ? 0 : errno;
  pid_t init, job;
  int status;
  if (!enter_namespaces(&(struct restrictions){.hides_processes = true}, &init) || (job = fork()) < 0) return errno;
  if (job == 0) _exit(mount_own_processes() ? 0 : errno);
  waitpid(job, &status, 0);
  kill(init, SIGKILL);
  waitpid(init, NULL, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
}

static bool take_cores(char **cores) {
  cpu_set_t set[MAX_CORES / CPU_SETSIZE] = {0};
  for (; *cores; cores++) CPU_SET_S(atoi(*cores), sizeof set, set);
  return sched_setaffinity(0, sizeof set, set) == 0;
}

// For the job's own process, which in a container is inside it, so that a runtime that is setuid still works.
bool take_restrictions(const struct restrictions *restrictions) {
  if (*restrictions->cores && !take_cores(restrictions->cores)) return false;
  if (restrictions->denies_setuid && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0) return false;
  struct rlimit limit;
  rlim_t bytes = restrictions->address_space_bytes;
  if (bytes == 0) return true;
  if (getrlimit(RLIMIT_AS, &limit) < 0) return false;
  if (bytes > limit.rlim_max) bytes = limit.rlim_max;
  return setrlimit(RLIMIT_AS, &(struct rlimit){bytes, bytes}) == 0;
}
