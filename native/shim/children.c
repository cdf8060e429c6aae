// How a subreaper finds a job's processes.
#include "shim.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOST_SWEEPS 50

struct kin {
  pid_t parent, group, session;
};

static bool read_kin(pid_t pid, struct kin *kin) {
  char path[32], text[256];
  snprintf(path, sizeof path, "/proc/%d/stat", pid);
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return false;
  ssize_t bytes = read(fd, text, sizeof text - 1);
  close(fd);
  if (bytes <= 0) return false;
  text[bytes] = '\0';
  // The command's name, in parentheses, may itself hold any character.
  const char *name_end = strrchr(text, ')');
  return name_end && sscanf(name_end, ") %*c %d %d %d", &kin->parent, &kin->group, &kin->session) == 3;
}

// Kills every child outside our session, which jobs leave and shims do not, and says whether there was one.
//
// Until we reap a child, nothing else can get its pid or its group's. Its own children become ours as it dies, so the
// caller repeats this until none is left. Signalling the whole group catches those that are forking meanwhile.
bool kill_job_children(void) {
  DIR *processes = opendir("/proc");
  if (!processes) return true;
  pid_t self = getpid(), session = getsid(0);
  bool found = false;
  for (struct dirent *entry; (entry = readdir(processes));) {
    pid_t pid = atoi(entry->d_name);
    struct kin kin;
    if (pid <= 0 || !read_kin(pid, &kin) || kin.parent != self || kin.session == session) continue;
    if (kin.group > 1) kill(-kin.group, SIGKILL);
    kill(pid, SIGKILL);
    found = true;
  }
  closedir(processes);
  return found;
}

bool descends_from(pid_t ancestor, pid_t pid) {
  for (struct kin kin; pid > 1 && read_kin(pid, &kin); pid = kin.parent)
    if (kin.parent == ancestor) return true;
  return false;
}

// Returns the sum of the pids that it found, by which two sweeps can be compared.
static int64_t sweep_descendants(int signal) {
  DIR *processes = opendir("/proc");
  if (!processes) return 0;
  pid_t self = getpid();
  int64_t sum = 0;
  for (struct dirent *entry; (entry = readdir(processes));) {
    pid_t pid = atoi(entry->d_name);
    if (descends_from(self, pid) && kill(pid, signal) == 0) sum += pid;
  }
  closedir(processes);
  return sum;
}

// A sweep can miss a process that is born meanwhile. One that has been sent SIGSTOP bears no more, so the sweeps soon
// agree. Any other signal is sent once.
void signal_descendants(int signal) {
  int64_t found = sweep_descendants(signal);
  for (int sweeps = 1; signal == SIGSTOP && sweeps < MOST_SWEEPS; sweeps++) {
    int64_t found_before = found;
    if ((found = sweep_descendants(signal)) == found_before) return;
  }
}
