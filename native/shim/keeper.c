// The half of a container's job that stays outside. It believes nothing that the inside says beyond the job's result.
#include "container.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

// How long a runtime may take to clear up after the job.
#define LINGER_MS 10000

struct keeper {
  const struct launch *launch;
  struct guest *guest;
  uint64_t fingerprint;
  int listener, host, words, signals;  // each is -1 while it is not open
  pid_t runtime;
  bool is_pulling, has_started, has_suspended;
  // Holds the last of what the runtime has printed.
  struct start_failure failure;
};

// A runtime that is root mounts whatever a path leads to just then, so both sides must arrive at the same files.
bool fingerprint_mounts(const struct launch *launch, int side, uint64_t *fingerprint) {
  *fingerprint = 0;
  for (char **pair = launch->container.mounts; *pair; pair += 2) {
    struct stat file;
    if (stat(pair[side], &file) < 0) return false;
    *fingerprint = (*fingerprint * 1000003 + file.st_dev) * 1000003 + file.st_ino;
  }
  return true;
}

// The address is relative, since a socket's path may have only 107 bytes.
static int listen_in(const char *folder) {
  struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = SOCKET_NAME};
  require((mkdir(folder, 0700) == 0 || errno == EEXIST) && chdir(folder) == 0, "socket");
  unlink(SOCKET_NAME);
  int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  require(fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0 && listen(fd, 1) == 0, "socket");
  return fd;
}

static void start_runtime(struct keeper *keeper) {
  int ends[2];
  require(pipe2(ends, O_CLOEXEC) == 0 && (keeper->runtime = fork()) >= 0, "fork");
  const struct container *container = &keeper->launch->container;
  if (keeper->runtime == 0) {
    gid_t group = pull_group(keeper->launch);
    if (keeper->is_pulling && keeper->launch->uid >= 0) require(setresgid(group, group, group) == 0, "identity");
    if (keeper->is_pulling) become_helper(container->pull, container->pull_environment, ends[1]);
    else become_helper(container->command, container->environment, ends[1]);
    fail("runtime", NULL);
  }
  close(ends[1]);
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  keeper->words = ends[0];
}

static void hang_up(int *fd) {
  close(*fd);
  *fd = -1;
}

static void finish_pull(struct keeper *keeper) {
  hang_up(&keeper->words);
  keeper->is_pulling = false;
  keeper->failure.head_bytes = 0;
  start_runtime(keeper);
}

static bool hear_runtime(struct keeper *keeper) {
  struct start_failure *failure = &keeper->failure;
  char text[2 * sizeof failure->head];
  memcpy(text, failure->head, failure->head_bytes);
  ssize_t bytes = read(keeper->words, text + failure->head_bytes, sizeof failure->head);
  if (bytes == 0) hang_up(&keeper->words);
  if (bytes <= 0) return false;
  size_t all = failure->head_bytes + bytes, kept = all < sizeof failure->head ? all : sizeof failure->head;
  memcpy(failure->head, text + all - kept, kept);
  failure->head_bytes = kept;
  return true;
}

static void admit_host(struct keeper *keeper) {
  require((keeper->host = accept4(keeper->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0, "socket");
  hang_up(&keeper->listener);
  struct ucred peer = {0};
  getsockopt(keeper->host, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
  keeper->guest->host = peer.pid;

  union stream_parcel parcel = {.header = {CMSG_LEN(3 * sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
  memcpy(CMSG_DATA(&parcel.header), (int[]){STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}, 3 * sizeof(int));
  struct iovec body = {&keeper->fingerprint, sizeof keeper->fingerprint};
  struct msghdr message = {.msg_iov = &body, .msg_iovlen = 1, .msg_control = &parcel, .msg_controllen = sizeof parcel};
  bool is_sent = sendmsg(keeper->host, &message, MSG_NOSIGNAL) > 0 && forward_launch(keeper->launch, keeper->host);
  if (!is_sent) hang_up(&keeper->host);
}

static void hear_start(struct keeper *keeper) {
  struct start_failure failure;
  if (recv(keeper->host, &failure, sizeof failure, MSG_WAITALL) != sizeof failure) return hang_up(&keeper->host);
  if (failure.step[0]) {
    bool is_exec = strncmp(failure.step, "execute", sizeof failure.step) == 0;
    bool is_remote = *keeper->launch->remote_folder && strncmp(failure.step, "folder", sizeof failure.step) == 0;
    strcpy(failure.step, is_exec ? "execute" : is_remote ? "remote-folder" : "inside");
    if (failure.head_bytes > (int)sizeof failure.head) failure.head_bytes = -1;
    report_failure(&failure);
  }
  keeper->has_started = true;
  report_start();
}

static void hear_end(struct keeper *keeper) {
  struct guest *guest = keeper->guest;
  guest->has_ended = recv(keeper->host, &guest->end, sizeof guest->end, MSG_WAITALL) == sizeof guest->end;
  hang_up(&keeper->host);
}

static void tell_host(const struct keeper *keeper, unsigned char order) { send(keeper->host, &order, 1, MSG_NOSIGNAL); }

static void relay_session(const struct keeper *keeper) {
  unsigned char order;
  int connection;
  if (receive_order(keeper->guest->sessions[1], &order, &connection)) pass_session(keeper->host, order, connection);
}

// SIGCHLD is also how the shim says that it has changed should_be_suspended.
static void relay_signal(struct keeper *keeper) {
  struct signalfd_siginfo signal;
  if (read(keeper->signals, &signal, sizeof signal) <= 0) return;
  if (keeper->has_suspended != keeper->guest->should_be_suspended) {
    keeper->has_suspended = !keeper->has_suspended;
    tell_host(keeper, keeper->has_suspended ? SUSPEND_ALL : RESUME_ALL);
  }
  int status;
  if (signal.ssi_signo != SIGCHLD) {
    if (!keeper->has_started) _exit(0);
    tell_host(keeper, signal.ssi_signo);
  } else if (waitpid(keeper->runtime, &status, WNOHANG) > 0) {
    keeper->runtime = 0;
    keeper->failure.number = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    if (keeper->is_pulling && status == 0) return finish_pull(keeper);
    keeper->guest->is_cleared_up = status == 0;
  }
}

// Called with the job's rights, in its folder, and with its streams open.
void keep_container(const struct launch *launch, struct guest *guest) {
  struct keeper keeper = {.launch = launch, .guest = guest, .host = -1, .failure.step = "container"};
  const char *meeting_place = launch->container.meeting_place;
  keeper.listener = listen_in(meeting_place);
  // What is mounted from the meeting place is a folder of the job's own, which starts out empty.
  for (char **pair = launch->container.mounts; *pair; pair += 2)
    if (strncmp(*pair, meeting_place, strlen(meeting_place)) == 0) require(mkdir(*pair, 0700) == 0 || errno == EEXIST, "mounts");
  // The folders have been entered or made by now, so only the executable can be missing.
  if (!fingerprint_mounts(launch, 0, &keeper.fingerprint)) fail("execute", NULL);
  keeper.is_pulling = *launch->container.pull;
  if (launch->container.runs_as_agent) require(give_identity_back(), "identity");
  require((keeper.signals = take_over_signals()) >= 0, "signals");
  start_runtime(&keeper);

  // A container can outlive the runtime's client.
  while (keeper.runtime > 0 || keeper.host >= 0) {
    struct pollfd watched[] = {{keeper.listener, POLLIN, 0}, {keeper.host, POLLIN, 0}, {keeper.words, POLLIN, 0},
                               {keeper.signals, POLLIN, 0}, {guest->sessions[1], POLLIN, 0}};
    if (poll(watched, 5, keeper.listener < 0 && keeper.host < 0 ? LINGER_MS : -1) == 0) break;
    if (watched[0].revents) admit_host(&keeper);
    if (watched[1].revents) (keeper.has_started ? hear_end : hear_start)(&keeper);
    if (watched[2].revents) hear_runtime(&keeper);
    if (watched[3].revents) relay_signal(&keeper);
    if (watched[4].revents) relay_session(&keeper);
  }
  if (keeper.has_started) _exit(0);
  while (hear_runtime(&keeper)) continue;
  report_failure(&keeper.failure);
}

// Takes away a container whose runtime did not see it to its end. A command that hangs is killed with the job.
void clear_up_container(const struct launch *launch, const struct guest *guest) {
  const struct container *container = &launch->container;
  pid_t pid = *container->removal && !guest->is_cleared_up ? fork() : -1;
  if (pid == 0) {
    close(AGENT_FD);
    setsid();
    become_helper(container->removal, container->environment, open("/dev/null", O_WRONLY | O_CLOEXEC));
    _exit(127);
  }
  for (int ms = 0; pid > 0 && ms < LINGER_MS && waitpid(pid, NULL, WNOHANG) == 0; ms += 10) poll(NULL, 0, 10);
}
