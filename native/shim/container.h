// A job in a container has two more processes. Its keeper, the shim's child, starts the runtime. Its host, this same
// program inside the container, is the job's parent. Over a socket between them go the job's streams, its launch, its
// signals and its result, so none of these passes through the runtime. When the socket closes, the host ends the job.
#include "shim.h"

#define SOCKET_NAME "socket"

// The keeper sends single bytes: a signal for the job's first process, an order to open a session, or one of these.
enum { SUSPEND_ALL = 254, RESUME_ALL = 255 };

// How the job's three streams travel.
union stream_parcel {
  struct cmsghdr header;
  char bytes[CMSG_SPACE(3 * sizeof(int))];
};

// keeper.c
bool fingerprint_mounts(const struct launch *launch, int side, uint64_t *fingerprint);
