// The shim starts jobs and sees them to their end. It holds no policy: the agent spells out every launch.
// docs/running-jobs.md describes the lines of a run's record, through which the two talk.
#define _GNU_SOURCE
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

// A socket to the agent. The fork server reads launches from it, and every shim writes news to it.
#define AGENT_FD 3

// In the order in which src/host/shim/launch.ts sends it.
struct launch {
  const char *run;
  int64_t lease_ms;  // 0 for none
  int64_t mark;
  int64_t uid, gid;  // -1 to stay as we are
  int64_t niceness, umask, core_bytes, stack_bytes, keeps_output;
  const char *folder, *input, *output, *error, *executable;
  char **groups, **arguments, **environment;
  // All three are empty if the job has no cgroup.
  const char *birthplace, *kill_count_file;
  char **member_files;
};

// What a job's first process tells its shim if it cannot become the job.
struct start_failure {
  char step[16];
  int number;
  int head_bytes;  // -1 if the executable cannot be read
  unsigned char head[128];
};

// A line that the agent has appended to the record.
struct order {
  enum { STOP, SUSPEND, RESUME } kind;
  int signal;  // this and the grace are a stop's
  int64_t grace_ms;
};

// launch.c
bool read_launch(struct launch *launch);
void forget_launch(void);

// job.c
_Noreturn void become_job(const struct launch *launch, int record_fd, int failure_fd);

// cgroup.c
pid_t fork_job(const struct launch *launch);
bool join_cgroup(const struct launch *launch);
bool has_lost_process(int kill_count_fd);

// devices.c
int deny_devices(int count, char **words);

// supervise.c
_Noreturn void supervise(const struct launch *launch, int record_fd, int signal_fd);

// record.c
void open_record(const char *run, int fd);
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));
void announce(const char *format, ...) __attribute__((format(printf, 1, 2)));
bool has_news(void);
void send_news(int flags);
bool next_order(struct order *order);

// children.c
bool kill_job_children(void);
void signal_descendants(int signal);
