// The half of a container's job that runs inside. It needs nothing of the image's, and starts with the job's account.
#include "container.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define MEMORY_CHECK_MS 1000

// The keeper takes the agent's place at AGENT_FD.
static bool reach_keeper(const char *folder) {
  struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = SOCKET_NAME};
  int fd = chdir(folder) == 0 ? socket(AF_UNIX, SOCK_STREAM, 0) : -1;
  if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0 || dup2(fd, AGENT_FD) < 0) return false;
  close_inherited_descriptors();
  return true;
}

static bool take_streams(uint64_t *fingerprint) {
  union stream_parcel parcel;
  struct iovec body = {fingerprint, sizeof *fingerprint};
  struct msghdr message = {.msg_iov = &body, .msg_iovlen = 1, .msg_control = &parcel, .msg_controllen = sizeof parcel};
  if (recvmsg(AGENT_FD, &message, MSG_WAITALL | MSG_CMSG_CLOEXEC) <= 0) return false;
  errno = EBADF;
  if (!CMSG_FIRSTHDR(&message) || parcel.header.cmsg_len != CMSG_LEN(3 * sizeof(int))) return false;
  int fds[3];
  memcpy(fds, CMSG_DATA(&parcel.header), sizeof fds);
  for (int stream = 0; stream < 3; stream++)
    if (dup2(fds[stream], stream) < 0) return false;
  return true;
}

// Where a runtime shows the container its own cgroup, in v2 and in v1.
static int open_kill_count(void) {
  int fd = open("/sys/fs/cgroup/memory.events", O_RDONLY | O_CLOEXEC);
  if (fd < 0) fd = open("/sys/fs/cgroup/memory/memory.oom_control", O_RDONLY | O_CLOEXEC);
  // A count that is not 0 to begin with is somebody else's.
  return has_lost_process(fd) ? -1 : fd;
}

static pid_t start_guest(const struct launch *launch, uint64_t expected) {
  struct start_failure failure = {0};
  int ends[2];
  uint64_t found;
  pid_t pid = -1;
  errno = ESTALE;
  if (fingerprint_mounts(launch, 1, &found) && found == expected && pipe2(ends, O_CLOEXEC) == 0) pid = fork();
  if (pid == 0) become_guest(launch, ends[1]);
  if (pid < 0) failure = (struct start_failure){.step = "inside", .number = errno, .head_bytes = -1};
  else if (close(ends[1]) < 0 || read(ends[0], &failure, sizeof failure) < 0) return -1;
  send(AGENT_FD, &failure, sizeof failure, MSG_NOSIGNAL);
  return failure.step[0] ? -1 : pid;
}

// Returns when the job has exited, has run out of memory, or has lost its keeper.
static void attend(const struct launch *launch, pid_t *pid, int signal_fd, int kill_count_fd) {
  for (bool is_stopping = false; !has_job_ended(pid, is_stopping) && !has_lost_process(kill_count_fd);) {
    struct pollfd watched[] = {{AGENT_FD, POLLIN, 0}, {signal_fd, POLLIN, 0}};
    poll(watched, 2, kill_count_fd < 0 ? -1 : MEMORY_CHECK_MS);
    if (watched[1].revents && read(signal_fd, &(struct signalfd_siginfo){0}, sizeof(struct signalfd_siginfo)) < 0) return;
    if (!watched[0].revents) continue;
    unsigned char order;
    int connection;
    if (!receive_order(AGENT_FD, &order, &connection)) return;
    if (order < OPEN_SESSION) is_stopping = true, kill(*pid, order);
    else if (order >= SUSPEND_ALL) signal_descendants(order == SUSPEND_ALL ? SIGSTOP : SIGCONT);
    else if (connection >= 0) start_session(launch, *pid, connection, order == OPEN_HOLDING_SESSION);
  }
}

int host_job(const char *meeting_place) {
  struct launch launch;
  uint64_t fingerprint;
  int signal_fd = -1;
  if (!reach_keeper(meeting_place) || (signal_fd = take_over_signals()) < 0 || !take_streams(&fingerprint)) {
    perror("Kuntur cannot reach the job's scratch folder from inside the container");
    return 1;
  }
  if (!read_launch(&launch)) return 1;
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  int kill_count_fd = launch.container.limits_memory ? open_kill_count() : -1;
  pid_t pid = start_guest(&launch, fingerprint);
  if (pid < 0) return 1;
  attend(&launch, &pid, signal_fd, kill_count_fd);
  kill(pid, SIGKILL);
  int status = end_group(pid);
  end_descendants();
  struct end end = measure_end(status);
  end.ran_out_of_memory = has_lost_process(kill_count_fd);
  send(AGENT_FD, &end, sizeof end, MSG_NOSIGNAL);
  return 0;
}
