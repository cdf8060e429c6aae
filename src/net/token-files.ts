import { existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { messageOf, UserError } from "../base/errors.ts";
import type { Config } from "../languages/config/index.ts";
import { ownHome } from "../os/config.ts";

/** A token's text, where it is from, and the claims of the IDTOKEN that it is derived from. */
export type TokenSource = readonly [text: string, source: string, idToken?: string];

export function hasJoined(config: Config): boolean {
  return existsSync(config.string("KUNTUR_TOKEN_FILE"));
}

export function readMachineToken(config: Config): TokenSource {
  return readTokenFile(config.string("KUNTUR_TOKEN_FILE"));
}

/** A token that is given outright is used even where the kernel could name the caller. */
export function givenToken(env: NodeJS.ProcessEnv): TokenSource | undefined {
  return env.KUNTUR_TOKEN ? [env.KUNTUR_TOKEN, "KUNTUR_TOKEN"] : undefined;
}

export function savedToken(env: NodeJS.ProcessEnv): TokenSource | undefined {
  const path = join(ownHome(env) ?? "/", ".condor/kuntur.token");
  return existsSync(path) ? readTokenFile(path) : undefined;
}

/** Where HTCondor's commands look for IDTOKENS. */
export function idTokenFolderOf(config: Config, env: NodeJS.ProcessEnv): string {
  const home = process.getuid?.() === 0 ? undefined : ownHome(env);
  return (
    config.get("SEC_TOKEN_DIRECTORY") ??
    (home ? join(home, ".condor/tokens.d") : config.string("SEC_TOKEN_SYSTEM_DIRECTORY"))
  );
}

function readTokenFile(path: string): TokenSource {
  return [readSecretFile(path).replaceAll("\n", ""), path];
}

export function readSecretFile(path: string, mayBePublic = false): string {
  const refusal = (problem: string, cure: string): UserError => new UserError({ code: "bad-token", problem, cure });
  let bytes: Buffer;
  try {
    bytes = readFileSync(path);
  } catch (error) {
    throw refusal(`cannot read the token: ${messageOf(error)}`, "let this account, and no other, read the file");
  }
  if (!mayBePublic && statSync(path).mode & 0o004)
    throw refusal(`anybody can read the token in ${path}`, `run chmod 600 ${path}`);
  // A token is ASCII, so this also reads one that was saved with a byte order mark or as UTF-16.
  return bytes
    .toString("latin1")
    .replaceAll("\r", "\n")
    .replace(/[^ -~\n]/g, "");
}
