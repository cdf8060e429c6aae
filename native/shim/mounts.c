// A job's own view of the file system: folders such as /tmp that it shares with nobody, and a name for a guest's account.
#include "shim.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/capability.h>
#include <mntent.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SHARED_MEMORY "/dev/shm"
#define MOST_LINKS 40
// As in <linux/nsfs.h>.
#define NS_GET_USERNS _IO(0xb7, 1)

// Something of the job's that lies directly in a folder that is about to be covered.
struct entry {
  char *name;
  int fd;
};

struct path {
  char *text;
  bool is_only_mentioned;
};

struct paths {
  struct path *all;
  size_t count;
};

// The host's later mounts still appear here, and none of ours appears there.
bool leave_host_mounts(void) {
  return unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) == 0;
}

static bool mount_memory(const char *path, const char *options) {
  return mount("tmpfs", path, "tmpfs", MS_NOSUID | MS_NODEV, options) == 0;
}

// Exits with the errno if jobs cannot have mounts. An automount reaches a job only from a shared mount point.
int prepare_mounts(void) {
  FILE *table = setmntent("/proc/self/mounts", "r");
  if (!table) return errno;
  for (struct mntent *row; (row = getmntent(table));)
    if (strcmp(row->mnt_type, "autofs") == 0) mount(NULL, row->mnt_dir, NULL, MS_SHARED, NULL);
  return leave_host_mounts() && mount_memory("/etc", NULL) && mount("/etc", "/etc", NULL, MS_BIND, NULL) == 0 ? 0 : errno;
}

static bool cover_with_longer_copy(const char *path, const char *copy, const char *line) {
  int from = open(path, O_RDONLY | O_CLOEXEC);
  if (from < 0) return errno == ENOENT;
  int to = open(copy, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
  bool is_copied = to >= 0 && fchmod(to, 0644) == 0 && write(to, line, strlen(line)) > 0 && copy_file(from, to);
  close(from);
  close(to);
  return is_copied && mount(copy, path, NULL, MS_BIND, NULL) == 0;
}

// The copies must be beyond the job's reach, so they lie in memory that covers the folder of the run records.
static bool name_guest(const struct launch *launch) {
  char records[PATH_MAX], user[160], group[160];
  const char *name = launch->guest_name;
  snprintf(user, sizeof user, "%s:x:%" PRId64 ":%" PRId64 "::/nonexistent:/bin/sh\n", name, launch->uid, launch->gid);
  snprintf(group, sizeof group, "%s:x:%" PRId64 ":\n", name, launch->gid);
  if (!getcwd(records, sizeof records) || !mount_memory(records, "mode=700") || chdir(records) < 0) return false;
  // The host's cache would answer in place of the files.
  mount("/dev/null", "/var/run/nscd/socket", NULL, MS_BIND, NULL);
  return cover_with_longer_copy("/etc/passwd", "passwd", user) && cover_with_longer_copy("/etc/group", "group", group);
}

// The part that comes before the job's identity is taken.
bool begin_mounts(const struct launch *launch) {
  bool has_folders = *launch->mounts.folders, needs_name = *launch->guest_name && !launch->container.runs_as_agent;
  if (!has_folders && !needs_name) return true;
  if (has_folders && prctl(PR_SET_KEEPCAPS, 1) < 0) return false;
  return leave_host_mounts() && (!needs_name || name_guest(launch));
}

// The mount namespace that the job was given, or -1. One that the job has made itself belongs to another user namespace,
// and must not be entered: with its mounts a setuid program could be made to do anything.
int open_job_mounts(const struct launch *launch, pid_t job) {
  static int kept = -1;
  if (kept >= 0 || !(*launch->mounts.folders || *launch->guest_name || launch->restrictions.hides_processes)) return kept;
  char path[32];
  snprintf(path, sizeof path, "/proc/%d/ns/mnt", job);
  int fd = open(path, O_RDONLY | O_CLOEXEC), owner = ioctl(fd, NS_GET_USERNS);
  struct stat theirs, ours;
  if (fstat(owner, &theirs) == 0 && stat("/proc/self/ns/user", &ours) == 0 && theirs.st_ino == ours.st_ino) kept = fd;
  else close(fd);
  close(owner);
  return kept;
}

static bool keep_capabilities(const struct launch *launch, uint32_t bits) {
  struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  struct __user_cap_data_struct sets[2] = {{.effective = bits, .permitted = bits}};
  return launch->uid < 0 || syscall(SYS_capset, &header, sets) == 0;
}

// It goes by descriptors, so that no other process of the job's user can swap a path for a link.
static bool bind_descriptors(int source, int target) {
  char from[32], to[32];
  snprintf(from, sizeof from, "/proc/self/fd/%d", source);
  snprintf(to, sizeof to, "/proc/self/fd/%d", target);
  bool is_bound = source >= 0 && target >= 0 && mount(from, to, NULL, MS_BIND | MS_REC, NULL) == 0;
  if (is_bound) close(source), close(target);
  return is_bound;
}

// What follows the folder in the path, or NULL if the path lies elsewhere.
static const char *below(const char *folder, const char *path) {
  size_t length = strlen(folder);
  if (strncmp(folder, path, length) != 0 || (path[length] != '/' && path[length] != '\0')) return NULL;
  return path + length + strspn(path + length, "/");
}

static bool is_listed(char **list, const char *text) {
  while (*list && strcmp(*list, text) != 0) list++;
  return *list;
}

static void add_path(struct paths *paths, const char *text, bool is_only_mentioned) {
  require((paths->all = realloc(paths->all, (paths->count + 1) * sizeof *paths->all)), "mounts");
  paths->all[paths->count] = (struct path){strdup(text), is_only_mentioned};
  require(paths->all[paths->count++].text, "mounts");
}

// Adds each link on the way and the place where they lead, whether or not anything is there yet.
static void follow_path(struct paths *paths, const char *path, bool is_only_mentioned) {
  char real[PATH_MAX] = "", rest[PATH_MAX], target[PATH_MAX];
  size_t length = 0, links = 0;
  if (*path != '/' || snprintf(rest, sizeof rest, "%s", path) >= (int)sizeof rest) return;
  for (char *name = rest; *(name += strspn(name, "/"));) {
    size_t bytes = strcspn(name, "/"), parent = length;
    bool is_dots = bytes <= 2 && strspn(name, ".") == bytes;
    if (is_dots && bytes == 2 && length > 0) length = strrchr(real, '/') - real;
    if (!is_dots) length += snprintf(real + length, sizeof real - length, "/%.*s", (int)bytes, name);
    if (length >= sizeof real) return;
    real[length] = '\0';
    name += bytes;
    ssize_t linked = is_dots ? -1 : readlink(real, target, sizeof target);
    if (linked <= 0) continue;
    add_path(paths, real, is_only_mentioned);
    if (++links > MOST_LINKS || linked + strlen(name) >= sizeof target) return;
    strcpy(target + linked, name);
    name = strcpy(rest, target);
    real[length = *rest == '/' ? 0 : parent] = '\0';
  }
  add_path(paths, real, is_only_mentioned);
}

static void follow_interpreter(struct paths *paths, const char *executable) {
  char head[256] = "", interpreter[sizeof head];
  int fd = open(executable, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  if (fd < 0) return;
  if (read(fd, head, sizeof head - 1) > 0 && sscanf(head, "#!%s", interpreter) == 1) follow_path(paths, interpreter, false);
  close(fd);
}

static bool is_own(int folder_fd, const char *name) {
  struct stat file;
  return fstatat(folder_fd, name, &file, AT_SYMLINK_NOFOLLOW) == 0 && file.st_uid == getuid();
}

// Ends the entries with an empty one. False if one of the job's files is the folder itself.
static bool find_entries(const char *real_folder, int folder_fd, struct paths paths, struct entry *entries) {
  struct entry *end = entries;
  for (struct path *path = paths.all; path < paths.all + paths.count; path++) {
    const char *rest = below(real_folder, path->text);
    if (rest && !*rest && !path->is_only_mentioned) return false;
    if (!rest || !*rest) continue;
    char *name = strndup(rest, strcspn(rest, "/"));
    struct entry *same = entries;
    while (same < end && strcmp(same->name, name) != 0) same++;
    if (same < end || (path->is_only_mentioned && !is_own(folder_fd, name))) continue;
    int fd = openat(folder_fd, name, O_PATH | O_CLOEXEC);
    if (fd >= 0) *end++ = (struct entry){name, fd};
  }
  return true;
}

static bool show_entry(int folder_fd, struct entry entry) {
  struct stat file;
  if (fstat(entry.fd, &file) < 0) return false;
  int made = S_ISDIR(file.st_mode) ? mkdirat(folder_fd, entry.name, 0700) : mknodat(folder_fd, entry.name, S_IFREG, 0);
  if (made < 0 && errno != EEXIST) return false;
  return bind_descriptors(entry.fd, openat(folder_fd, entry.name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
}

static bool cover_folder(const struct mounts *mounts, size_t index, int folder_fd) {
  if (strcmp(mounts->folders[index], SHARED_MEMORY) == 0) return mount_memory(SHARED_MEMORY, NULL);
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%zu", mounts->backing, index);
  // A job on a shared file system can run even where its account cannot reach EXECUTE.
  if (mkdir(mounts->backing, 0700) < 0 && errno != EEXIST) return errno == EACCES && mount_memory(mounts->folders[index], NULL);
  // Programs check that a folder for temporary files has this mode. The folders above keep other accounts out.
  if (mkdir(path, 0700) == 0 ? chmod(path, 01777) < 0 : errno != EEXIST) return false;
  return bind_descriptors(open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC), folder_fd);
}

// A folder that the site names and the machine lacks is passed over. So is one that is itself among the job's files.
static void mount_folder(const struct mounts *mounts, size_t index, struct paths paths) {
  char *folder = mounts->folders[index], real_folder[PATH_MAX];
  bool is_required = is_listed(mounts->required, folder);
  for (size_t earlier = 0; is_required && earlier < index; earlier++)
    if (below(mounts->folders[earlier], folder) && make_parents(folder)) mkdir(folder, 0700);
  int fd = realpath(folder, real_folder) ? open(real_folder, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
  struct entry *entries = calloc(paths.count + 1, sizeof *entries);
  require(entries, "mounts");
  if (fd >= 0) errno = EBUSY;
  if (fd < 0 || !find_entries(real_folder, fd, paths, entries)) return require(!is_required, "own-folder");
  require(cover_folder(mounts, index, fd), "mounts");
  if (entries->name) fd = open(real_folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
  for (; entries->name; entries++) require(show_entry(fd, *entries), "mounts");
}

// The process has the job's identity and the one right to mount, so it finds and makes only what the job could.
void finish_mounts(const struct launch *launch) {
  const struct mounts *mounts = &launch->mounts;
  if (!*mounts->folders) return;
  struct paths paths = {0};
  for (char **path = mounts->kept; *path; path++) follow_path(&paths, *path, false);
  for (char **path = mounts->mentioned; *path; path++) follow_path(&paths, *path, true);
  follow_interpreter(&paths, launch->executable);

  // With its own /etc, say, a job could make a setuid program do anything.
  require(!mounts->forbids_setuid || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0, "mounts");
  require(keep_capabilities(launch, 1 << CAP_SYS_ADMIN), "mounts");
  for (size_t index = 0; mounts->folders[index]; index++) mount_folder(mounts, index, paths);
  require(keep_capabilities(launch, 0), "mounts");
  require(chdir(launch->folder) == 0, "folder");
}
