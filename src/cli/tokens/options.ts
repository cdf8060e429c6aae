import { isoTime } from "../../base/clock.ts";
import { secondsIn } from "../../base/durations.ts";
import { type Arguments, type Option, usageError } from "../../client/command.ts";
import { POOL_OPTIONS } from "../../client/connection.ts";
import { describeHolder, standingOf, type TokenRecord } from "../../core/tokens.ts";
import { JSON_OPTION } from "../json.ts";

export const TOKEN_OPTIONS = {
  ...JSON_OPTION,
  pool: POOL_OPTIONS.pool,
} as const satisfies Record<string, Option>;

export const GRANT_OPTIONS = {
  access: { help: "Let the machine be an access point too, which can run jobs as any user of its domain" },
  domain: { help: "The UID_DOMAIN whose users it may submit for; by default the manager's", values: ["DOMAIN"] },
  note: { help: "Record what it is for", values: ["TEXT"] },
  ...TOKEN_OPTIONS,
} as const satisfies Record<string, Option>;

export function lifetimeMsOf(args: Arguments, byDefault: string): number | undefined {
  const text = (args.value("lifetime") ?? byDefault).toLowerCase();
  if (text === "forever") return undefined;
  const seconds = secondsIn(text);
  if (seconds) return 1000 * seconds;
  throw usageError(`"${text}" is not a lifetime`, "write a time with its unit, such as 90m, 12h or 30d, or forever");
}

export function checkedName(text: string, what: string, pattern = /^[\w.-]{1,253}$/): string {
  if (pattern.test(text)) return text;
  throw usageError(`${JSON.stringify(text)} is not the name of ${what}`, "use letters, digits, dots, dashes and _");
}

/** Whom an invitation or a machine's token is for. */
export function machinesOf(args: Arguments): { name: string; domain?: string } {
  const domain = args.value("domain");
  return {
    name: checkedName(args.value("machine") ?? "*", "a machine", /^[\w*.-]{1,253}$/),
    domain: domain && checkedName(domain, "a domain"),
  };
}

export function describeLifetime({ expiresAtMs }: TokenRecord): string {
  return expiresAtMs === undefined ? "until it is revoked" : `until ${isoTime(expiresAtMs)}`;
}

export function tokenAsJson(token: TokenRecord): object {
  const { id, holder, scopes, note, issuedBy, parent } = token;
  const [issued, expires, revoked] = [token.issuedAtMs, token.expiresAtMs, token.revokedAtMs].map((ms) =>
    ms === undefined ? undefined : isoTime(ms),
  );
  const state = standingOf(token, Date.now());
  return {
    id,
    state,
    for: describeHolder(holder),
    domain: holder.domain,
    scopes,
    note,
    issuedBy,
    parent,
    issued,
    expires,
    revoked,
  };
}
