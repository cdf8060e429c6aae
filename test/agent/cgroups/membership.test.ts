import { expect, test } from "vitest";
import { findCgroup } from "../../../src/agent/linux/cgroups/membership.ts";

const MOUNTS = `
30 20 0:30 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct
31 20 0:31 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset
32 20 0:32 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
33 20 0:33 / /mnt/two\\040words rw - cgroup2 cgroup2 rw,nsdelegate
`;

test.each([
  ["cpu", "3:cpuset:/a\n2:cpu,cpuacct:/b", "/sys/fs/cgroup/cpu,cpuacct/b"],
  ["memory", "4:memory:/docker/abc/pool", "/sys/fs/cgroup/memory/pool"],
  ["memory", "4:memory:/elsewhere", undefined],
  ["pids", "5:pids:/", undefined],
  ["unified", "1:name=systemd:/a\n0::/system.slice/kuntur.service", "/mnt/two words/system.slice/kuntur.service"],
  ["unified", "0::/../outside", undefined],
] as const)("the %s cgroup of a process in %j is %s", (hierarchy, cgroups, folder) => {
  expect(findCgroup(hierarchy, cgroups, MOUNTS)?.folder).toBe(folder);
});
