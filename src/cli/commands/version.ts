import { ARCH, CONDOR_PLATFORM_BANNER, CONDOR_VERSION_BANNER } from "../../base/version.ts";
import { defineCommand } from "../command.ts";
import { print } from "../output.ts";

export const command = defineCommand({
  summary: "Print the HTCondor release that Kuntur follows, and Kuntur's own version",
  options: {
    arch: { help: "Print the ARCH string", shortest: 1 },
    opsys: { help: "Print the OPSYS string", shortest: 1 },
    syscall: { help: "there is no system call library; leave the option out", shortest: 1, unsupported: true },
  },
  run(args) {
    const parts = args.given.map(({ name }) => (name === "arch" ? ARCH : "LINUX"));
    print(`${(parts.length > 0 ? parts : [CONDOR_VERSION_BANNER, CONDOR_PLATFORM_BANNER]).join("\n")}\n`);
    return 0;
  },
});
