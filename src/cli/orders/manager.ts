import { loadConfig } from "../../host/config.ts";
import type { PoolRequest } from "../../protocol/requests.ts";
import type { Arguments } from "../arguments.ts";
import { printError } from "../output.ts";
import { type Connection, connectToPool } from "../pool.ts";

/** The manager that `-pool` points to. With `-debug`, each request is shown. */
export async function connectToManager(args: Arguments): Promise<Connection<PoolRequest>> {
  const connection = await connectToPool(loadConfig(), { pool: args.value("pool") });
  const { about } = connection;
  return {
    about,
    call(request) {
      if (args.has("debug")) printError(`${about.account} asks ${about.name}: ${JSON.stringify(request)}\n`);
      return connection.call(request);
    },
  };
}
