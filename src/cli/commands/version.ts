import { ARCH, CONDOR_PLATFORM_BANNER, CONDOR_VERSION_BANNER, KUNTUR_VERSION } from "../../base/version.ts";
import { defineCommand } from "../../client/command.ts";
import { JSON_OPTION, printResult } from "../json.ts";

export const command = defineCommand({
  summary: "Print the HTCondor release that Kuntur follows, and Kuntur's own version",
  options: {
    arch: { help: "Print the ARCH string", shortest: 1 },
    opsys: { help: "Print the OPSYS string", shortest: 1 },
    ...JSON_OPTION,
    syscall: { help: "there is no system call library; leave the option out", shortest: 1, unsupported: true },
  },
  run(args) {
    const parts = args.given.map(({ name }) => (name === "arch" ? ARCH : "LINUX"));
    const [condorVersion, condorPlatform] = [CONDOR_VERSION_BANNER, CONDOR_PLATFORM_BANNER];
    return printResult(
      args,
      { version: KUNTUR_VERSION, condorVersion, condorPlatform, arch: ARCH, opsys: "LINUX" },
      `${(parts.length > 0 ? parts : [condorVersion, condorPlatform]).join("\n")}\n`,
    );
  },
});
