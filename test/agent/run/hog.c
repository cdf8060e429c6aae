// hog HOW MIB [PROCESSES]: takes memory, prints "ready", and holds it until the file $GATE exists.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static size_t bytes;

static char *take(int sharing, size_t size) {
  char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
  return memset(memory, 1, size);
}

static void map_file(void) {
  static char block[1 << 20] = {1};
  int fd = open("mapped", O_RDWR | O_CREAT, 0600);
  for (size_t done = 0; done < bytes; done += sizeof block)
    if (write(fd, block, sizeof block) < 0) exit(1);
  volatile char *memory = mmap(NULL, bytes, PROT_READ, MAP_SHARED, fd, 0);
  for (size_t at = 0; at < bytes; at += 4096) (void)memory[at];
}

static void hold(void) {
  puts("ready");
  fflush(stdout);
  while (access(getenv("GATE"), F_OK) < 0) usleep(100000);
}

static void *take_and_hold(void *unused) {
  take(MAP_PRIVATE, bytes);
  hold();
  return unused;
}

int main(int count, char **words) {
  const char *how = words[1];
  bytes = atol(words[2]) << 20;
  if (strcmp(how, "thread") == 0) {
    pthread_create(&(pthread_t){0}, NULL, take_and_hold, NULL);
    pthread_exit(NULL);
  }
  if (strcmp(how, "private") == 0 || strcmp(how, "spike") == 0) take(MAP_PRIVATE, bytes);
  if (strcmp(how, "spike") == 0) return 0;
  if (strcmp(how, "shared") == 0) take(MAP_SHARED, bytes);
  if (strcmp(how, "unmarked") == 0) setrlimit(RLIMIT_LOCKS, &(struct rlimit){1, 1});
  if (strcmp(how, "file") == 0) map_file();
  if (strcmp(how, "swapped") == 0)
    for (size_t done = 0; done < bytes; done += 1 << 20) madvise(take(MAP_PRIVATE, 1 << 20), 1 << 20, MADV_PAGEOUT);
  for (int others = count > 3 ? atoi(words[3]) - 1 : 0; others > 0 && fork() > 0; others--) continue;
  hold();
  return 0;
}
