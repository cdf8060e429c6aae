// A site's USER_JOB_WRAPPER says that it could not run the job by writing to a file.
#include "shim.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

// The shim may be root, so it reads only a plain file of the job's own.
void read_wrapper_failure(const struct launch *launch, struct start_failure *failure) {
  const char *path = launch->wrapper_error_file;
  int fd = *path ? open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) : -1;
  if (fd < 0) return;
  struct stat file;
  if (fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && (launch->uid < 0 || file.st_uid == launch->uid)) {
    *failure = (struct start_failure){.step = "wrapper"};
    failure->head_bytes = read(fd, failure->head, sizeof failure->head);
  }
  close(fd);
}
