// The few system calls that Node lacks, as an addon. src/os/system.ts is its only caller.
#define _GNU_SOURCE
#define NAPI_VERSION 8
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <node_api.h>
#include <poll.h>
#include <pwd.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

static napi_value throw_errno(napi_env env, const char *call, int number) {
  napi_throw_error(env, call, strerror(number));
  return NULL;
}

static napi_value argument(napi_env env, napi_callback_info call) {
  size_t count = 1;
  napi_value value;
  napi_get_cb_info(env, call, &count, &value, NULL, NULL);
  return value;
}

static int64_t integer_of(napi_env env, napi_value value) {
  int64_t integer = -1;
  napi_get_value_int64(env, value, &integer);
  return integer;
}

static napi_value new_number(napi_env env, uint32_t number) {
  napi_value value;
  napi_create_uint32(env, number, &value);
  return value;
}

static napi_value new_string(napi_env env, const char *text) {
  napi_value value;
  napi_create_string_utf8(env, text, NAPI_AUTO_LENGTH, &value);
  return value;
}

static napi_value peer_uid(napi_env env, napi_callback_info call) {
  struct ucred peer;
  socklen_t size = sizeof peer;
  if (getsockopt(integer_of(env, argument(env, call)), SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
    return throw_errno(env, "getsockopt", errno);
  // A TCP socket answers too, with an id that nobody has.
  if (peer.uid == (uid_t)-1) return throw_errno(env, "getsockopt", ENODATA);
  return new_number(env, peer.uid);
}

// Returns a descriptor that does not block, or an errno negated.
static napi_value connect_to(napi_env env, napi_callback_info call) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  char path[sizeof address.sun_path + 1] = {0};
  napi_get_value_string_latin1(env, argument(env, call), path, sizeof path, NULL);
  memcpy(address.sun_path, path, sizeof address.sun_path);
  int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  int outcome = fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0 ? -errno : fd;
  if (outcome < 0 && fd >= 0) close(fd);
  napi_value result;
  napi_create_int32(env, outcome, &result);
  return result;
}

// Takes the path of a datagram socket, which begins with @ if it is abstract, and a text. It never waits.
static napi_value send_datagram(napi_env env, napi_callback_info call) {
  size_t count = 2, path_bytes = 0, text_bytes = 0;
  napi_value values[2];
  napi_get_cb_info(env, call, &count, values, NULL, NULL);
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  char text[1024];
  napi_get_value_string_utf8(env, values[0], address.sun_path, sizeof address.sun_path, &path_bytes);
  napi_get_value_string_utf8(env, values[1], text, sizeof text, &text_bytes);
  if (address.sun_path[0] == '@') address.sun_path[0] = '\0';
  int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0) return throw_errno(env, "socket", errno);
  socklen_t address_bytes = sizeof address.sun_family + path_bytes;
  int error = sendto(fd, text, text_bytes, MSG_NOSIGNAL, (struct sockaddr *)&address, address_bytes) < 0 ? errno : 0;
  close(fd);
  return error ? throw_errno(env, "sendto", error) : NULL;
}

// Takes a descriptor, poll's events and milliseconds, and returns the events that came.
static napi_value poll_one(napi_env env, napi_callback_info call) {
  size_t count = 3;
  napi_value values[3];
  napi_get_cb_info(env, call, &count, values, NULL, NULL);
  struct pollfd watched = {.fd = integer_of(env, values[0]), .events = integer_of(env, values[1])};
  poll(&watched, 1, integer_of(env, values[2]));
  return new_number(env, watched.revents);
}

// Takes a name or a user id.
static napi_value account(napi_env env, napi_callback_info call) {
  napi_value key = argument(env, call), result;
  char name[512], strings[65536];
  size_t length;
  struct passwd entry, *found = NULL;
  int error = 0;
  if (napi_get_value_string_utf8(env, key, name, sizeof name, &length) != napi_ok)
    error = getpwuid_r(integer_of(env, key), &entry, strings, sizeof strings, &found);
  else if (strlen(name) == length && length < sizeof name - 8)  // neither a NUL nor the buffer cut it short
    error = getpwnam_r(name, &entry, strings, sizeof strings, &found);
  if (error && error != ENOENT && error != ESRCH) return throw_errno(env, "getpwent", error);
  if (!found) return NULL;
  napi_create_object(env, &result);
  napi_set_named_property(env, result, "name", new_string(env, found->pw_name));
  napi_set_named_property(env, result, "uid", new_number(env, found->pw_uid));
  napi_set_named_property(env, result, "gid", new_number(env, found->pw_gid));
  napi_set_named_property(env, result, "home", new_string(env, found->pw_dir));
  return result;
}

static napi_value groups(napi_env env, napi_callback_info call) {
  napi_value owner = argument(env, call), field, result;
  char name[512] = "";
  napi_get_named_property(env, owner, "name", &field);
  napi_get_value_string_utf8(env, field, name, sizeof name, NULL);
  napi_get_named_property(env, owner, "gid", &field);
  gid_t ids[NGROUPS_MAX];
  int count = NGROUPS_MAX;
  if (getgrouplist(name, integer_of(env, field), ids, &count) < 0) return throw_errno(env, "getgrouplist", ERANGE);
  napi_create_array(env, &result);
  for (int index = 0; index < count; index++) napi_set_element(env, result, index, new_number(env, ids[index]));
  return result;
}

static napi_value try_lock(napi_env env, napi_callback_info call) {
  bool locked = flock(integer_of(env, argument(env, call)), LOCK_EX | LOCK_NB) == 0;
  if (!locked && errno != EWOULDBLOCK) return throw_errno(env, "flock", errno);
  napi_value result;
  napi_get_boolean(env, locked, &result);
  return result;
}

static napi_value lock_records(napi_env env, napi_callback_info call) {
  int fd = integer_of(env, argument(env, call));
  struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  if (fcntl(fd, F_OFD_SETLK, &whole) == 0) return NULL;
  if ((errno != EAGAIN && errno != EACCES) || fcntl(fd, F_OFD_GETLK, &whole) < 0)
    return throw_errno(env, "fcntl", errno);
  // Another lock of this kind has the process id -1.
  return whole.l_type == F_UNLCK || whole.l_pid < 0 ? NULL : new_number(env, whole.l_pid);
}

static bool path_of(napi_env env, napi_value buffer, char path[PATH_MAX]) {
  void *bytes;
  size_t length;
  if (napi_get_buffer_info(env, buffer, &bytes, &length) != napi_ok || length >= PATH_MAX) return false;
  memcpy(path, bytes, length);
  path[length] = 0;
  return true;
}

static bool copy_attribute(const char *from, const char *to, const char *name) {
  char value[XATTR_SIZE_MAX];
  ssize_t size = getxattr(from, name, value, sizeof value);
  if (size >= 0) return setxattr(to, name, value, size, 0) == 0;
  if (errno != ENODATA) return errno == ENOTSUP;
  // The new file may have got one from its folder.
  return removexattr(to, name) == 0 || errno == ENODATA || errno == ENOTSUP;
}

// Takes two paths as buffers, and says whether the second file now has the access control list of the first.
static napi_value copy_acl(napi_env env, napi_callback_info call) {
  size_t count = 2;
  napi_value values[2], result;
  napi_get_cb_info(env, call, &count, values, NULL, NULL);
  char from[PATH_MAX], to[PATH_MAX];
  bool copied = path_of(env, values[0], from) && path_of(env, values[1], to) &&
                copy_attribute(from, to, "system.posix_acl_access");
  // Every file on NFSv4 has a list, if only one that repeats its mode, and some servers take none back.
  if (copied) copy_attribute(from, to, "system.nfs4_acl");
  napi_get_boolean(env, copied, &result);
  return result;
}

static napi_value send_output_to(napi_env env, napi_callback_info call) {
  int fd = integer_of(env, argument(env, call));
  return dup2(fd, STDOUT_FILENO) < 0 || dup2(fd, STDERR_FILENO) < 0 ? throw_errno(env, "dup2", errno) : NULL;
}

static napi_value become_subreaper(napi_env env, napi_callback_info call) {
  (void)call;
  return prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 ? throw_errno(env, "prctl", errno) : NULL;
}

static napi_value die_with_parent(napi_env env, napi_callback_info call) {
  (void)call;
  return prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ? throw_errno(env, "prctl", errno) : NULL;
}

static bool is_listed(napi_env env, napi_value list, pid_t pid) {
  uint32_t count = 0;
  napi_get_array_length(env, list, &count);
  for (uint32_t index = 0; index < count; index++) {
    napi_value item;
    napi_get_element(env, list, index, &item);
    if (integer_of(env, item) == pid) return true;
  }
  return false;
}

static napi_value reap_orphans(napi_env env, napi_callback_info call) {
  napi_value spared = argument(env, call);
  for (;;) {
    siginfo_t first = {0};
    if (waitid(P_ALL, 0, &first, WEXITED | WNOHANG | WNOWAIT) < 0 || first.si_pid == 0) return NULL;
    if (is_listed(env, spared, first.si_pid)) break;
    waitpid(first.si_pid, NULL, WNOHANG);
  }
  // A spared child hides those behind it from waitid, so ask after every process in turn.
  DIR *processes = opendir("/proc");
  if (!processes) return throw_errno(env, "opendir", errno);
  for (struct dirent *entry; (entry = readdir(processes));) {
    pid_t pid = atoi(entry->d_name);
    if (pid > 0 && !is_listed(env, spared, pid)) waitpid(pid, NULL, WNOHANG);
  }
  closedir(processes);
  return NULL;
}

NAPI_MODULE_INIT() {
  const napi_property_descriptor functions[] = {
      {.utf8name = "peerUid", .method = peer_uid},
      {.utf8name = "connect", .method = connect_to},
      {.utf8name = "sendDatagram", .method = send_datagram},
      {.utf8name = "poll", .method = poll_one},
      {.utf8name = "account", .method = account},
      {.utf8name = "groups", .method = groups},
      {.utf8name = "tryLock", .method = try_lock},
      {.utf8name = "lockRecords", .method = lock_records},
      {.utf8name = "copyAcl", .method = copy_acl},
      {.utf8name = "sendOutputTo", .method = send_output_to},
      {.utf8name = "becomeSubreaper", .method = become_subreaper},
      {.utf8name = "dieWithParent", .method = die_with_parent},
      {.utf8name = "reapOrphans", .method = reap_orphans},
  };
  napi_define_properties(env, exports, sizeof functions / sizeof *functions, functions);
  return exports;
}
