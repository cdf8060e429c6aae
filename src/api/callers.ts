import type { FastifyReply, FastifyRequest } from "fastify";
import { invariant, UserError } from "../base/errors.ts";
import { SESSION_PREFIX } from "../manager/security/sessions.ts";
import { localPeer } from "../os/pool-account.ts";
import { arrivedFrom, type Principal, principalOf } from "../protocol/principal.ts";
import type { RequestHandler } from "../protocol/request-handler.ts";
import type { PoolRequest } from "../protocol/requests.ts";
import { parseToken } from "../protocol/token.ts";
import type { Pool } from "./api.ts";
import { limitRequest, localPeerOf, type Origin, originOf, requirePrivacy } from "./connections.ts";

interface Credential {
  readonly principal: Principal;
  readonly expiresAtMs?: number;
  /** Its secret, if it is a session. */
  readonly session?: string;
  /** Throws once it has ended. */
  confirm(): void;
}

/** Who has sent a request. */
export interface Caller extends Credential {
  readonly handler: RequestHandler<PoolRequest>;
}

const BINDING = "bearer";
const callers = new WeakMap<FastifyRequest, Caller>();

export function callerOf(request: FastifyRequest): Caller {
  const caller = callers.get(request);
  invariant(caller, "only a route that needs a token asks for its caller");
  return caller;
}

/** Throws unless the request is from somebody who may read, as a token, a session or the local socket shows. */
export async function authenticate(pool: Pool, request: FastifyRequest, reply: FastifyReply): Promise<Caller> {
  const credential = await credentialOf(pool, request);
  const handler = pool.manager.handlerFor(credential);
  limitRequest(handler.name, request, reply);
  const caller = { ...credential, handler };
  callers.set(request, caller);
  return caller;
}

async function credentialOf(pool: Pool, request: FastifyRequest): Promise<Credential> {
  const peer = localPeerOf(request);
  if (peer) return { principal: { account: peer.account, uid: peer.uid }, confirm() {} };
  const secret = /^Bearer +(.+)$/i.exec(request.headers.authorization ?? "")?.[1];
  if (secret === undefined) {
    throw new UserError({
      code: "no-token",
      problem: "this request needs a token",
      cure: "send Authorization: Bearer TOKEN, with one from `kuntur token create --user`",
    });
  }
  const origin = originOf(pool.config(), request);
  requirePrivacy(origin);
  return secret.startsWith(SESSION_PREFIX) ? asSession(pool, secret) : asToken(pool, secret, origin);
}

function asSession({ manager }: Pool, secret: string): Credential {
  const { sessions } = manager.parts;
  const identify = (): ReturnType<typeof sessions.identify> => {
    const session = sessions.identify(secret);
    const { account, uid } = session.principal;
    if (uid === undefined || localPeer(uid).account === account) return session;
    const problem = `the manager's machine no longer has the account ${account}`;
    throw new UserError({ code: "session-ended", problem, cure: "sign in again with `kuntur console`" });
  };
  const { principal, expiresAtMs } = identify();
  return { principal, expiresAtMs, session: secret, confirm: () => void identify() };
}

async function asToken({ manager }: Pool, text: string, origin: Origin): Promise<Credential> {
  const { tokens } = manager.parts;
  const token = await tokens.identify(parseToken(text, "the bearer token").key.prove(BINDING), BINDING);
  const principal = await arrivedFrom(principalOf(token), origin);
  return { principal, expiresAtMs: token.expiresAtMs, confirm: () => void tokens.requireValid(token.id) };
}
