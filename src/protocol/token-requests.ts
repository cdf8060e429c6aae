// Commands import only the types of this file: loading zod would double their start-up time.
import { z } from "zod";
import { SCOPES, type TokenRecord } from "../core/tokens.ts";
import type { Page } from "./requests.ts";

const CENTURY_MS = 100 * 365 * 86_400_000;

/** The caller makes the key, and keeps its private half. So sending a request again gives the same token. */
const publicKey = z.string().regex(/^[\w-]{43}$/);
const word = (pattern: RegExp): z.ZodString => z.string().max(253).regex(pattern);
/** By default the manager's `UID_DOMAIN`. */
const domain = word(/^[\w.-]+$/).optional();

const holder = z.discriminatedUnion("kind", [
  z.object({ kind: z.literal("user"), account: word(/^\w[\w.$-]*$/), domain }),
  z.object({ kind: z.enum(["machine", "invitation"]), name: word(/^[\w*.-]+$/), domain }),
]);

export const tokenRequests = [
  /** The first one makes the pool's authority. Without a lifetime, the token lasts until it is revoked. */
  z.object({
    kind: z.literal("issueToken"),
    publicKey,
    holder,
    scopes: z.array(z.enum(SCOPES)).min(1).max(SCOPES.length).readonly(),
    lifetimeMs: z.number().positive().max(CENTURY_MS).optional(),
    note: z.string().max(1024).optional(),
  }),
  /** The one request that an invitation allows. */
  z.object({ kind: z.literal("enrol"), publicKey, name: word(/^[\w.-]+$/) }),
  /** Oldest first. */
  z.object({ kind: z.literal("queryTokens"), withEnded: z.boolean(), after: z.string().optional() }),
  /** Ends the tokens that were obtained with it too, unless it is to end alone. */
  z.object({ kind: z.literal("revokeToken"), id: z.string().max(64), alone: z.boolean().optional() }),
] as const;

export interface IssuedToken {
  readonly record: TokenRecord;
  /** The certificate of the pool's authority, as PEM. */
  readonly authority: string;
  /** The manager's `COLLECTOR_HOST`. */
  readonly managers: readonly string[];
}

export interface TokenAnswers {
  issueToken: IssuedToken;
  /** With the manager's `ALLOW_ADMINISTRATOR`, for a machine that has no configuration yet. */
  enrol: IssuedToken & { readonly administrators: readonly string[] };
  queryTokens: Page<TokenRecord>;
  revokeToken: { readonly revoked: readonly TokenRecord[] };
}
