import { UserError } from "../base/errors.ts";
import type { Config } from "../languages/config/index.ts";

const DEFAULT_PORT = 9618;

/** The name that a pool's sockets share: its `COLLECTOR_HOST`, spelled one way for all who mean this machine. */
export function poolAddress(config: Config, given: string | undefined = config.list("COLLECTOR_HOST")[0]): string {
  if (!given) {
    throw new UserError({
      code: "no-collector-host",
      problem: "the configuration does not say where the pool's manager is",
      cure: "set CONDOR_HOST or COLLECTOR_HOST",
      at: config.files[0] ? { file: config.files[0] } : undefined,
    });
  }
  const [, host = given, port = DEFAULT_PORT, rest = ""] =
    /^<?(\[.*\]|[^:?]*)(?::(\d+))?(\?[^>]*)?>?$/.exec(given) ?? [];
  const lower = host.toLowerCase();
  const isThisMachine = lower === "localhost" || lower === "127.0.0.1";
  return `${isThisMachine ? "127.0.0.1" : lower}:${port}${rest}`;
}

export function managerAddress(pool: string): string {
  return `${pool}/manager`;
}

export function accessPointAddress(pool: string, name: string): string {
  return `${pool}/access/${name.toLowerCase()}`;
}

/** `SCHEDD_NAME` at this host, or just the host. */
export function accessPointNameOf(config: Config): string {
  const host = config.string("FULL_HOSTNAME");
  const name = config.get("SCHEDD_NAME") ?? host;
  return name === host || name.includes("@") ? name : `${name}@${host}`;
}
