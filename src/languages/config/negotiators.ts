import type { Config } from "./config.ts";

export interface NegotiatorEntry {
  /** Its name in `DAEMON_LIST`, in upper case, under which its accountant's records are stored. */
  readonly daemon: string;
  readonly localName?: string;
}

/** `NEGOTIATOR`, and each other entry of `DAEMON_LIST` that names the same program. */
export function negotiatorsOf(config: Config): NegotiatorEntry[] {
  const program = config.get("NEGOTIATOR");
  const daemons = new Set(config.list("DAEMON_LIST").map((name) => name.toUpperCase()));
  return [...daemons]
    .filter((daemon) => daemon === "NEGOTIATOR" || (program !== undefined && config.get(daemon) === program))
    .map((daemon) => {
      const [, named] = /-local-name\s+"?([\w.-]+)/.exec(config.string(`${daemon}_ARGS`)) ?? [];
      return { daemon, localName: named ?? (daemon === "NEGOTIATOR" ? undefined : daemon) };
    });
}
