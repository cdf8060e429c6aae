// Cgroup v2 has no file through which to deny devices. It takes a BPF program, which is asked at each open.
#include "shim.h"

#include <fcntl.h>
#include <linux/bpf.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(into, field) \
  {.code = BPF_LDX | BPF_MEM | BPF_W, .dst_reg = into, .src_reg = 1, .off = offsetof(struct bpf_cgroup_dev_ctx, field)}
#define SKIP_IF(test, subject, value, steps) \
  {.code = BPF_JMP | test | BPF_K, .dst_reg = subject, .imm = value, .off = steps}
#define ANSWER(allowed) {.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = allowed}, {.code = BPF_JMP | BPF_EXIT}

static int load_program(int major, int count, char **minors) {
  const struct bpf_insn beginning[] = {
      LOAD(2, access_type),
      {.code = BPF_ALU64 | BPF_AND | BPF_K, .dst_reg = 2, .imm = 0xffff},  // leaves the kind of device
      LOAD(3, major),
      LOAD(4, minor),
      SKIP_IF(BPF_JNE, 2, BPF_DEVCG_DEV_CHAR, count + 1),
      SKIP_IF(BPF_JNE, 3, major, count),
  };
  const struct bpf_insn ending[] = {ANSWER(true), ANSWER(false)};
  struct bpf_insn program[(sizeof beginning + sizeof ending) / sizeof *ending + count];
  struct bpf_insn *next = mempcpy(program, beginning, sizeof beginning);
  for (int index = 0; index < count; index++)
    *next++ = (struct bpf_insn)SKIP_IF(BPF_JEQ, 4, atoi(minors[index]), count - index + 1);
  memcpy(next, ending, sizeof ending);

  union bpf_attr load;
  memset(&load, 0, sizeof load);
  load.prog_type = BPF_PROG_TYPE_CGROUP_DEVICE;
  load.insns = (uintptr_t)program;
  load.insn_cnt = sizeof program / sizeof *program;
  load.license = (uintptr_t) "";
  return syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
}

// `kuntur-shim deny-devices CGROUP MAJOR MINOR...`, for character devices. The rule lasts as long as the cgroup.
int deny_devices(int count, char **words) {
  int cgroup_fd = open(words[0], O_RDONLY | O_DIRECTORY);
  int program_fd = cgroup_fd < 0 ? -1 : load_program(atoi(words[1]), count - 2, words + 2);
  union bpf_attr attach;
  memset(&attach, 0, sizeof attach);
  attach.target_fd = cgroup_fd;
  attach.attach_bpf_fd = program_fd;
  attach.attach_type = BPF_CGROUP_DEVICE;
  attach.attach_flags = BPF_F_ALLOW_MULTI;
  if (program_fd >= 0 && syscall(SYS_bpf, BPF_PROG_ATTACH, &attach, sizeof attach) == 0) return 0;
  perror("cannot attach a BPF program");
  return 1;
}
