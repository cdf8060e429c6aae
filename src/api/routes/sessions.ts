import { z } from "zod";
import { UserError, unlessMistaken } from "../../base/errors.ts";
import { KUNTUR_VERSION } from "../../base/version.ts";
import type { Config } from "../../languages/config/index.ts";
import { isOwnAccount } from "../../os/pool-account.ts";
import { caller, session, signIn } from "../../protocol/http/sessions.ts";
import { UNAUTHENTICATED } from "../../protocol/limits.ts";
import { nameOf, type Principal } from "../../protocol/principal.ts";
import type { Routes } from "../api.ts";
import { callerOf } from "../callers.ts";
import { originOf, requirePrivacy } from "../connections.ts";

export const sessionRoutes: Routes = (app, { manager: { context, parts }, config }) => {
  app.get(
    "/me",
    { schema: { operationId: "getCaller", summary: "Who the caller is", response: { 200: caller } } },
    async (request) => {
      const { principal, expiresAtMs, handler } = callerOf(request);
      const { domain, host } = context.settings;
      const levels = caller.shape.levels.element.options.filter((level) =>
        unlessMistaken(() => handler.require(level) ?? true),
      );
      return {
        name: nameOf({ ...principal, domain: principal.domain ?? domain }),
        account: principal.account,
        levels,
        isSuperUser: levels.includes("WRITE") && isSuperUser(config(), principal, domain),
        expiresAt: expiresAtMs === undefined ? undefined : new Date(expiresAtMs).toISOString(),
        pool: {
          name: host,
          version: KUNTUR_VERSION,
          accessPoints: [...parts.accessPoints.all].map(({ name }) => name),
        },
      };
    },
  );

  app.post(
    "/session",
    {
      config: { isPublic: true },
      bodyLimit: UNAUTHENTICATED.maxMessageBytes,
      schema: {
        operationId: "signIn",
        summary: "Trade the code of a sign-in link for a session",
        body: signIn,
        response: { 200: session },
      },
    },
    async (request) => {
      const origin = originOf(config(), request);
      // A code that has crossed the network in clear is used up all the same.
      const { secret, session: opened } = parts.sessions.open(request.body.code);
      if (!origin.isPrivate) parts.sessions.close(secret);
      requirePrivacy(origin);
      const { principal, expiresAtMs } = opened;
      context.audit.info({ by: nameOf(principal), from: origin.address, token: principal.token?.id }, "signIn");
      // Signing in must work while the store's disk is full, which is when an operator needs it.
      await context.unitOfWork.reportable();
      return { token: secret, expiresAt: new Date(expiresAtMs).toISOString() };
    },
  );

  app.delete(
    "/session",
    { schema: { operationId: "signOut", summary: "End the caller's session", response: { 204: z.null() } } },
    async (request, reply) => {
      const { session: secret } = callerOf(request);
      if (secret === undefined) {
        const problem = "the caller has shown a token, not a session";
        throw new UserError({ code: "not-a-session", problem, cure: "end a token with `kuntur token revoke`" });
      }
      parts.sessions.close(secret);
      await context.unitOfWork.committed();
      return reply.code(204).send(null);
    },
  );
};

/** Decides only what a client offers. The access point decides what the caller may do. */
function isSuperUser(config: Config, { account, uid, domain }: Principal, ownDomain: string): boolean {
  if (domain !== undefined && domain.toLowerCase() !== ownDomain.toLowerCase()) return false;
  return (
    config.boolean("QUEUE_ALL_USERS_TRUSTED", false) ||
    (uid !== undefined && uid !== 0 && isOwnAccount({ uid })) ||
    config.list("QUEUE_SUPER_USERS").some((name) => name === account || name === `${account}@${ownDomain}`)
  );
}
