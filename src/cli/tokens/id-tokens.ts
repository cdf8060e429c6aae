import { mkdirSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { messageOf, UserError } from "../../base/errors.ts";
import { type Arguments, type Option, print, usageError } from "../../client/command.ts";
import type { Config } from "../../languages/config/index.ts";
import { idTokenFolderOf } from "../../net/token-files.ts";
import { replaceDurably } from "../../os/durable-file.ts";

/** What condor_token_create and condor_token_fetch share. */
export const GRANT_OPTIONS = {
  authz: { help: "Limit the token to this access level; may be repeated", values: ["LEVEL"], shortest: 1 },
  lifetime: { help: "It expires after this time; by default never", values: ["SECONDS"], shortest: 1 },
  key: { help: "Sign with this key of SEC_PASSWORD_DIRECTORY; by default POOL", values: ["NAME"], shortest: 1 },
  token: { help: "Save it under this name in your folder of tokens", values: ["NAME"], shortest: 2 },
  file: { help: "Save it in this file", values: ["FILE"], shortest: 1 },
} as const satisfies Record<string, Option>;

export function grantIn(args: Arguments): { limits: string[]; lifetimeSeconds?: number; keyName?: string } {
  const name = args.value("token");
  if (name !== undefined && name !== basename(name))
    throw usageError("Token name isn't a plain filename", "give a path with -file");
  const seconds = args.integer("lifetime") ?? -1;
  return {
    limits: args.all("authz").flatMap(({ values }) => values.join().match(/[^\s,]+/g) ?? []),
    lifetimeSeconds: seconds < 0 ? undefined : seconds,
    keyName: args.value("key"),
  };
}

export function deliver(args: Arguments, config: Config, token: string): number {
  const name = args.value("token");
  const path = name === undefined ? args.value("file") : join(idTokenFolderOf(config, process.env), name);
  try {
    if (path === undefined) print(`${token}\n`);
    else {
      if (name !== undefined) mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
      replaceDurably(path, `${token}\n`, 0o600);
    }
    return 0;
  } catch (error) {
    const problem = `Cannot write token to ${path}: ${messageOf(error)}`;
    throw new UserError({ code: "bad-file", problem, cure: "name a file that you can write with -file" });
  }
}

/** Which of the pool's two kinds of listener a `-type` means. */
export function isManagerType(type = "SCHEDD"): boolean {
  if (/^(schedd|collector|negotiator)$/i.test(type)) return !/^schedd$/i.test(type);
  throw usageError(`unrecognized daemon type: ${type}`, "use SCHEDD, COLLECTOR or NEGOTIATOR");
}
