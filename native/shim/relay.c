// Lets a job without a network chirp. The relay listens on the job's own loopback device, and passes each connection on
// to the agent's socket among the records. It leads nowhere else.
//
// It is a child of the fork server and not of the shim, so it is neither counted nor killed with the job. That lets a
// file arrive whole which a job sent just before its end, as HTCondor's `condor_chirp put` waits for no answer.
#include "shim.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

// CHIRP_SOCKET in src/agent/linux/shim/records.ts
#define AGENT_SOCKET ".session-chirp"
// Twice what the agent serves for one run.
#define MAX_CONNECTIONS 64

// Chirp's two sides take turns, so waiting for one of them holds up nothing.
static _Noreturn void carry(int job, int agent) {
  static char piece[65536];
  setsockopt(job, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  struct pollfd ends[] = {{job, POLLIN, 0}, {agent, POLLIN, 0}};
  while (agent >= 0) {
    if (poll(ends, 2, -1) <= 0) continue;
    bool is_from_job = ends[0].revents;
    ssize_t bytes = read(is_from_job ? job : agent, piece, sizeof piece);
    if (bytes <= 0 && !is_from_job) break;
    if (bytes <= 0) shutdown(agent, SHUT_WR), ends[0].fd = -1;
    for (ssize_t done = 0, sent; done < bytes; done += sent)
      if ((sent = send(is_from_job ? agent : job, piece + done, bytes - done, MSG_NOSIGNAL)) < 0) _exit(0);
  }
  _exit(0);
}

// Ends when the shim does, which closes `lifeline`.
static _Noreturn void relay(int listener, int lifeline) {
  // It must not keep the record locked, nor the way to the agent open.
  if (dup2(listener, STDIN_FILENO) < 0 || dup2(lifeline, AGENT_FD) < 0) _exit(0);
  close_inherited_descriptors();
  struct pollfd watched[] = {{STDIN_FILENO, POLLIN, 0}, {AGENT_FD, POLLIN, 0}};
  for (int live = 0; poll(watched, 2, -1) < 0 || !watched[1].revents;) {
    while (waitpid(-1, NULL, WNOHANG) > 0) live--;
    int job = accept(STDIN_FILENO, NULL, NULL);
    if (job < 0) continue;
    pid_t pid = live < MAX_CONNECTIONS ? fork() : -1;
    if (pid == 0) close(STDIN_FILENO), carry(job, reach_agent(AGENT_SOCKET));
    if (pid > 0) live++;
    close(job);
  }
  _exit(0);
}

// For a shim that has entered the job's network, but not yet its PID namespace.
bool start_relay(int port) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  int lifeline[2], listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) < 0) return false;
  if (listen(listener, MAX_CONNECTIONS) < 0 || pipe2(lifeline, O_CLOEXEC) < 0) return false;
  prctl(PR_SET_CHILD_SUBREAPER, 0);
  pid_t middle = fork();
  if (middle == 0 && fork() == 0) relay(listener, lifeline[0]);
  if (middle == 0) _exit(0);
  if (middle < 0 || waitpid(middle, NULL, 0) < 0) return false;
  close(listener);
  close(lifeline[0]);
  return prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
}
