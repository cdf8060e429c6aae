// A job's cgroup. The agent makes it, sets its limits and removes it.
#include "shim.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// As in <linux/sched.h> since Linux 5.7, which the machine that builds this may not have.
#define INTO_CGROUP UINT64_C(0x200000000)
struct clone_arguments {
  uint64_t flags, pidfd, child_tid, parent_tid, exit_signal, stack, stack_size, tls, set_tid, set_tid_size, cgroup;
};

static bool was_born_inside;

static pid_t fork_inside(const char *folder) {
#ifdef SYS_clone3
  int fd = open(folder, O_PATH | O_CLOEXEC);
  if (fd < 0) return -1;
  struct clone_arguments arguments = {.flags = INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = fd};
  pid_t pid = syscall(SYS_clone3, &arguments, sizeof arguments);
  close(fd);
  return pid;
#else
  (void)folder;
  return -1;
#endif
}

// As fork. The child must call join_cgroup, since not every kernel can do better than that.
pid_t fork_job(const struct launch *launch) {
  pid_t pid = *launch->birthplace ? fork_inside(launch->birthplace) : -1;
  was_born_inside = pid >= 0;
  return was_born_inside ? pid : fork();
}

bool join_cgroup(const struct launch *launch) {
  for (char **path = launch->member_files; *path && !was_born_inside; path++) {
    int fd = open(*path, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || write(fd, "0", 1) < 0) return false;
    close(fd);
  }
  return true;
}

// Whether the kernel has killed any process of the cgroup for lack of memory. Both versions word the count alike.
bool has_lost_process(int kill_count_fd) {
  static const char label[] = "\noom_kill ";
  char text[256] = {0};
  if (kill_count_fd < 0 || pread(kill_count_fd, text, sizeof text - 1, 0) <= 0) return false;
  const char *line = strstr(text, label);
  return line && atol(line + sizeof label - 1) > 0;
}
