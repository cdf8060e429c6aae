// One session: a command in the job's place, or a connection to one of its ports. It has only the job's rights, and
// exchanges frames with the user's command at AGENT_FD. src/cli/session/frames.ts describes them.
#include "shim.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#define HEAD_BYTES 5
#define WINDOW_BYTES (1 << 20)
#define PIECE_BYTES 65536
#define MAX_WORDS 65536
#define HANG_UP_MS 2000
#define PARTING_MS 10000
#define TCP_LISTENING 10

struct session {
  pid_t command;  // 0 for a port, and once it has exited
  int status;
  int input, output, error, terminal;  // each is -1 while it is not open
  bool is_port, has_input_ended;
  size_t input_from, input_to, unreported;  // in `waiting`
};

// The user sends no more than this before it has been taken, so a signal never waits behind input.
static char waiting[WINDOW_BYTES];

static bool tell(char kind, const void *body, size_t bytes) {
  char head[HEAD_BYTES] = {kind};
  memcpy(head + 1, &(uint32_t){htonl(bytes)}, 4);
  struct iovec parts[] = {{head, sizeof head}, {(void *)body, bytes}};
  // A suspension can cut a write short.
  for (struct iovec *part = parts; part < parts + 2;) {
    ssize_t sent = sendmsg(AGENT_FD, &(struct msghdr){.msg_iov = part, .msg_iovlen = parts + 2 - part}, MSG_NOSIGNAL);
    if (sent < 0) return false;
    for (; part < parts + 2 && (size_t)sent >= part->iov_len; part++) sent -= part->iov_len;
    if (part < parts + 2) *part = (struct iovec){(char *)part->iov_base + sent, part->iov_len - sent};
  }
  return true;
}

__attribute__((format(printf, 2, 3))) static bool say(char kind, const char *format, ...) {
  char text[1024];
  va_list values;
  va_start(values, format);
  vsnprintf(text, sizeof text, format, values);
  va_end(values);
  return tell(kind, text, strlen(text));
}

static bool hear(void *into, size_t bytes) {
  for (ssize_t count; bytes > 0; into = (char *)into + count, bytes -= count)
    if ((count = recv(AGENT_FD, into, bytes, MSG_WAITALL)) <= 0) return false;
  return true;
}

static bool hear_head(char *kind, size_t *bytes) {
  char head[HEAD_BYTES];
  uint32_t length;
  if (!hear(head, sizeof head)) return false;
  memcpy(&length, head + 1, 4);
  *kind = head[0];
  *bytes = ntohl(length);
  return *bytes <= WINDOW_BYTES;
}

// An interactive job ends as its last session does.
static _Noreturn void exit_with(int status) {
  if (!WIFSIGNALED(status)) _exit(WEXITSTATUS(status));
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  sigset_t own;
  sigemptyset(&own);
  sigaddset(&own, WTERMSIG(status));
  kill(getpid(), WTERMSIG(status));
  sigprocmask(SIG_UNBLOCK, &own, NULL);
  _exit(128 + WTERMSIG(status));
}

// The user hangs up first. Otherwise input that is still on its way could break the connection before all is read.
static _Noreturn void part(int status) {
  while (poll(&(struct pollfd){AGENT_FD, POLLIN, 0}, 1, PARTING_MS) > 0 && read(AGENT_FD, waiting, sizeof waiting) > 0)
    continue;
  exit_with(status);
}

static _Noreturn void refuse(const char *what, const char *name, int number) {
  say('F', "%s%s: %s", what, name, strerror(number));
  part(W_EXITCODE(number == ENOENT ? 127 : 126, 0));
}

// Only the job's own listener will do: another account's would get whatever the user sends, such as a password.
static void connect_to_port(struct session *session, unsigned port) {
  bool is_taken = false;
  for (int family = AF_INET; family; family = family == AF_INET ? AF_INET6 : 0) {
    FILE *table = fopen(family == AF_INET ? "/proc/net/tcp" : "/proc/net/tcp6", "re");
    for (char line[256], hex[33]; table && fgets(line, sizeof line, table);) {
      unsigned found, state, uid, words[4] = {0};
      if (sscanf(line, " %*d: %32[0-9A-F]:%x %*s %x %*s %*s %*s %u", hex, &found, &state, &uid) != 4) continue;
      // Listeners come first, and a busy machine has many connections.
      if (state != TCP_LISTENING) break;
      if (found != port) continue;
      is_taken = true;
      if (uid != getuid()) continue;
      sscanf(hex, "%8x%8x%8x%8x", words, words + 1, words + 2, words + 3);
      // Linux takes the address of a listener on all interfaces for loopback.
      struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {words[0]}};
      struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
      memcpy(&six.sin6_addr, words, sizeof words);
      int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
      if (fd < 0 || (family == AF_INET ? connect(fd, (struct sockaddr *)&four, sizeof four)
                                       : connect(fd, (struct sockaddr *)&six, sizeof six)) < 0)
        refuse("cannot connect to its port", "", errno);
      setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
      fclose(table);
      *session = (struct session){.input = fd, .output = dup(fd), .error = -1, .terminal = -1, .is_port = true};
      return;
    }
    if (table) fclose(table);
  }
  say('F', is_taken ? "another account listens on port %u there" : "nothing listens on port %u there", port);
  part(W_EXITCODE(1, 0));
}

static void resize(int terminal, const char *size) {
  struct winsize window = {0};
  if (terminal >= 0 && sscanf(size, "%hu %hu", &window.ws_row, &window.ws_col) == 2) ioctl(terminal, TIOCSWINSZ, &window);
}

// Gives the command's three streams in `theirs`.
static bool open_terminal(struct session *session, const char *size, int *theirs) {
  char name[64];
  struct termios modes;
  int fd = session->terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
  if (fd < 0 || unlockpt(fd) < 0 || ptsname_r(fd, name, sizeof name) != 0) return false;
  // This end stays open here, or reading would fail whenever no process has the terminal open.
  theirs[0] = theirs[1] = theirs[2] = open(name, O_RDWR | O_NOCTTY | O_CLOEXEC);
  if (theirs[0] < 0 || tcgetattr(theirs[0], &modes) < 0) return false;
  modes.c_iflag |= IUTF8;
  resize(fd, size);
  session->input = fcntl(fd, F_DUPFD_CLOEXEC, 0);
  session->output = fcntl(fd, F_DUPFD_CLOEXEC, 0);
  return tcsetattr(theirs[0], TCSANOW, &modes) == 0;
}

static bool open_pipes(struct session *session, int *theirs) {
  int *ours[] = {&session->input, &session->output, &session->error};
  for (int stream = 0, ends[2]; stream < 3; stream++) {
    if (pipe2(ends, O_CLOEXEC) < 0) return false;
    theirs[stream] = ends[stream > 0];
    *ours[stream] = ends[stream == 0];
  }
  return true;
}

// `words` has a free place before it, for the site's wrapper.
static void start_command(struct session *session, const char *wrapper, char **words, const char *size) {
  int theirs[3], ends[2], number;
  if (!(*size ? open_terminal(session, size, theirs) : open_pipes(session, theirs)))
    refuse(*size ? "cannot open a terminal" : "cannot make pipes", "", errno);
  if (*wrapper) *--words = (char *)wrapper;
  if (pipe2(ends, O_CLOEXEC) < 0 || (session->command = fork()) < 0) refuse("cannot start ", *words, errno);
  if (session->command == 0) {
    bool is_ready = setsid() >= 0 && (!*size || ioctl(theirs[0], TIOCSCTTY, 0) == 0);
    for (int stream = 0; stream < 3; stream++) is_ready = is_ready && dup2(theirs[stream], stream) >= 0;
    admit_signals();
    if (is_ready) execvp(*words, words);
    _exit(write(ends[1], &errno, sizeof errno) < 0 ? 126 : 127);
  }
  close(ends[1]);
  if (read(ends[0], &number, sizeof number) > 0) refuse("cannot run ", *words, number);
  for (int stream = 0; stream < 3 && !*size; stream++) close(theirs[stream]);
}

// A negative number is for the job's whole process group.
static _Noreturn void signal_job(pid_t job, int signal) {
  if (job <= 0 || kill(signal < 0 ? -job : job, abs(signal)) < 0) refuse("cannot signal it", "", job > 0 ? errno : ESRCH);
  say('Q', "0");
  part(0);
}

static void offer_variable(char *assignment) {
  char *name = strsep(&assignment, "=");
  if (assignment) setenv(name, assignment, 0);
}

// Reads the frames up to the one that says what to start.
static void begin(struct session *session, const struct launch *launch, pid_t job, int failure) {
  static char *words[MAX_WORDS + 3];
  char **next = words + 2, *shell = NULL, kind, *text;
  for (size_t bytes;;) {
    if (!hear_head(&kind, &bytes) || !(text = calloc(bytes + 1, 1)) || !hear(text, bytes)) exit_with(SIGHUP);
    if (failure) refuse("cannot take on its account, limits or folder", "", failure);
    if (kind == 'V') putenv(text);
    else if (kind == 'D') offer_variable(text);
    else if (kind == 'S' && !shell && access(text, X_OK) == 0) shell = text;
    else if (kind == 'A' && next < words + 2 + MAX_WORDS) *next++ = text;
    else if (kind == 'A') refuse("cannot run the command", "", E2BIG);
    else if (kind == 'P') return connect_to_port(session, atoi(text));
    else if (kind == 'J') signal_job(job, atoi(text));
    else if (kind == 'X' || kind == 'L') break;
  }
  setenv("SHELL", words[1] = shell ? shell : "/bin/sh", 1);
  if (kind == 'X' && !words[2]) refuse("cannot run the command", "", EINVAL);
  bool is_contained = *launch->container.command;
  // A login shell would read the image's /etc/profile, which replaces the PATH that leads to the image's own programs.
  if (is_contained && kind == 'L' && next == words + 3 && strcmp(words[2], "-l") == 0) words[2] = NULL;
  // With a container, the wrapper runs outside it.
  start_command(session, is_contained ? "" : launch->wrapper, words + (kind == 'L' ? 1 : 2), text);
}

static void shut(int *fd) {
  if (*fd >= 0) close(*fd);
  *fd = -1;
}

static void signal_command(const struct session *session, int signal) {
  pid_t foreground = session->terminal >= 0 ? tcgetpgrp(session->terminal) : 0;
  if (session->command > 0) kill(foreground > 0 ? -foreground : -session->command, signal);
}

// As when a terminal's line drops. A shell gets a moment to save its history, and what ignores SIGHUP stays with the job.
static _Noreturn void hang_up(struct session *session) {
  shut(&session->input), shut(&session->output), shut(&session->error), shut(&session->terminal);
  signal_command(session, SIGHUP);
  for (int ms = 0; session->command > 0 && ms < HANG_UP_MS && waitpid(session->command, NULL, WNOHANG) == 0; ms += 10)
    poll(NULL, 0, 10);
  exit_with(SIGHUP);
}

static bool take_frame(struct session *session) {
  char kind, text[32] = {0};
  size_t bytes;
  if (!hear_head(&kind, &bytes)) return false;
  if (kind != 'I') {
    if (bytes >= sizeof text || !hear(text, bytes)) return false;
    if (kind == 'W') resize(session->terminal, text);
    if (kind == 'K') signal_command(session, atoi(text));
    return true;
  }
  if (bytes == 0) session->has_input_ended = true;
  if (session->input_to + bytes > sizeof waiting) {
    memmove(waiting, waiting + session->input_from, session->input_to -= session->input_from);
    session->input_from = 0;
  }
  if (session->input_to + bytes > sizeof waiting || !hear(waiting + session->input_to, bytes)) return false;
  session->input_to += bytes;
  return true;
}

// Input that the command will not read is dropped.
static bool pass_input(struct session *session) {
  ssize_t bytes = session->input_to - session->input_from;
  ssize_t taken = bytes > 0 && session->input >= 0 ? write(session->input, waiting + session->input_from, bytes) : bytes;
  if (taken < 0 && errno == EAGAIN) return true;
  if (taken < 0) shut(&session->input), taken = bytes;
  session->input_from += taken;
  if (taken == bytes) session->input_from = session->input_to = 0;
  if (taken == bytes && session->has_input_ended && session->input >= 0) {
    if (session->is_port) shutdown(session->input, SHUT_WR);
    // A terminal has no end, but a character that stands for one.
    if (session->terminal >= 0 && write(session->input, (char[]){CEOF}, 1) < 0 && errno == EAGAIN) return true;
    shut(&session->input);
  }
  if ((session->unreported += taken) < WINDOW_BYTES / 4) return true;
  size_t credit = session->unreported;
  session->unreported = 0;
  return say('C', "%zu", credit);
}

// Returns how much there was.
static size_t pass_output(struct session *session, int *fd, char kind) {
  static char piece[PIECE_BYTES];
  ssize_t bytes = read(*fd, piece, sizeof piece);
  if (bytes < 0 && errno == EAGAIN) return 0;
  if (bytes <= 0) shut(fd), bytes = 0;
  if (!tell(kind, piece, bytes)) hang_up(session);
  return bytes;
}

static void take_signal(struct session *session, int signal_fd) {
  struct signalfd_siginfo signal;
  if (read(signal_fd, &signal, sizeof signal) <= 0) return;
  int number = signal.ssi_signo;
  if (number == SIGCHLD && session->command > 0 && waitpid(session->command, &session->status, WNOHANG) > 0) {
    session->command = 0;
    // What runs on in the background must not keep a terminal open, however much it prints.
    for (size_t all = 0, bytes = 1; session->terminal >= 0 && bytes > 0 && all < WINDOW_BYTES; all += bytes)
      bytes = pass_output(session, &session->output, 'O');
    if (session->terminal >= 0) shut(&session->output);
  }
  if (number == SIGCHLD || number == SIGPIPE || number == SIGCONT) return;
  // It is the kill signal of an interactive job.
  signal_command(session, number);
  hang_up(session);
}

// `job` is the first process as the session sees it, or 0. `failure` is an errno if the job's place could not be taken.
void serve_session(const struct launch *launch, pid_t job, int failure) {
  struct session session = {.input = -1, .output = -1, .error = -1, .terminal = -1};
  int signal_fd = take_over_signals();
  char pids[16] = "";
  if (job > 0) snprintf(pids, sizeof pids, "%d", job);
  setenv("_CONDOR_JOB_PIDS", pids, 1);
  begin(&session, launch, job, failure);
  fcntl(session.input, F_SETFL, O_NONBLOCK);
  if (!say('R', "%d %s", job, getenv("TMOUT") ? getenv("TMOUT") : "")) hang_up(&session);

  while (session.command > 0 || session.output >= 0 || session.error >= 0 || (session.is_port && session.input >= 0)) {
    bool has_input = session.input_to > session.input_from || session.has_input_ended;
    struct pollfd watched[] = {{AGENT_FD, POLLIN, 0},       {has_input ? session.input : -1, POLLOUT, 0},
                               {session.output, POLLIN, 0}, {session.error, POLLIN, 0},
                               {signal_fd, POLLIN, 0}};
    poll(watched, 5, -1);
    if ((watched[0].revents && !take_frame(&session)) || !pass_input(&session)) hang_up(&session);
    if (watched[2].revents) pass_output(&session, &session.output, 'O');
    if (watched[3].revents) pass_output(&session, &session.error, 'E');
    if (watched[4].revents) take_signal(&session, signal_fd);
  }
  say('Q', "%d", session.status);
  part(session.status);
}
