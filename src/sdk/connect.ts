import { poolOver } from "./client.ts";
import type { Pool } from "./pool.ts";
import type { ConnectOptions } from "./requests.ts";
import { routesFor } from "./routes.ts";
import { asKunturError, Transport } from "./transport.ts";

const TIMEOUT_MS = { connecting: 2000, later: 20_000 };

/** Resolves once the pool has answered, and knows the caller. */
export async function connect(options: ConnectOptions = {}): Promise<Pool> {
  const { patienceMs, signal } = options;
  try {
    const transport = new Transport(routesFor(options), patienceMs ?? TIMEOUT_MS.later);
    await transport.json({ path: "/me", signal, patienceMs: patienceMs ?? TIMEOUT_MS.connecting });
    return poolOver(transport);
  } catch (error) {
    throw asKunturError(error);
  }
}
