import { UserError } from "../../base/errors.ts";
import { type Config, hostNameFacts } from "./config.ts";
import type { ConfigHost } from "./host.ts";
import { type Identity, readConfig } from "./reader.ts";

const FILE = "condor_config";

const MACHINE = {
  ARCH: "X86_64",
  OPSYS: "LINUX",
  OPSYSLEGACY: "LINUX",
  OPSYSNAME: "Debian",
  OPSYSSHORTNAME: "Debian",
  OPSYSLONGNAME: "Debian GNU/Linux 12",
  OPSYSMAJORVER: 12,
  OPSYSVER: 1200,
  OPSYSANDVER: "Debian12",
  IP_ADDRESS: "127.0.0.1",
  IPV4_ADDRESS: "127.0.0.1",
  DETECTED_CPUS: 8,
  DETECTED_CORES: 8,
  DETECTED_PHYSICAL_CPUS: 8,
  DETECTED_MEMORY: 16384,
  USERNAME: "condor",
  TILDE: "/var/lib/condor",
};

/** The configuration that `text` gives on a made-up machine, `node.pool.test`, whose facts it may all override. */
export function configFromText(text: string, identity: Identity = {}): Config {
  const refuse = (): never => {
    throw new UserError({ code: "no-host", problem: "a configuration given as text cannot run commands" });
  };
  const facts = Object.fromEntries(Object.entries(MACHINE).map(([name, value]) => [name, () => value]));
  const host: ConfigHost = {
    environment: {},
    facts: { ...facts, ...hostNameFacts(() => "node.pool.test") },
    fixedFacts: {},
    read: (path) => (path === FILE ? Buffer.from(text) : undefined),
    run: refuse,
    write: refuse,
    filesIn: () => [],
    userFolder: () => undefined,
    random: () => 0,
  };
  return readConfig(host, { ...identity, files: [FILE] });
}
