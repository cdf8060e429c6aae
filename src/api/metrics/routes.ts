import type { FastifyReply, FastifyRequest } from "fastify";
import type { Registry } from "prom-client";
import { every } from "../../base/clock.ts";
import { UserError } from "../../base/errors.ts";
import type { Config } from "../../languages/config/index.ts";
import type { Context } from "../../manager/context.ts";
import type { RequestHandler } from "../../protocol/request-handler.ts";
import type { PoolRequest } from "../../protocol/requests.ts";
import type { Pool, Routes } from "../api.ts";
import { authenticate } from "../callers.ts";
import { limitRequest, mayBeRebound, type Origin, originOf } from "../connections.ts";

/** A commit that takes longer than this means that submissions and starts are stuck. */
const SLOWEST_COMMIT_MS = 10_000;
const TIMEOUT_MS = 2000;

/** For Prometheus, load balancers and probes. */
export const monitoringRoutes: Routes = (app, pool) => {
  const { unitOfWork } = pool.manager.context;
  let own: Registry | undefined;

  app.get("/healthz", async () => "ok\n");

  app.get("/readyz", async (_request, reply) => {
    if (unitOfWork.isStalled) return reply.code(503).send("the store's disk is full\n");
    if (unitOfWork.waitedMs > SLOWEST_COMMIT_MS) return reply.code(503).send("the store does not answer\n");
    return "ok\n";
  });

  app.get("/metrics", async (request, reply) => {
    const handler = await handlerOf(pool, request, reply);
    const vitals = await unlessStuck(pool.manager.context, handler.call({ kind: "viewVitals" }));
    // A pool that nobody scrapes need not load the library, nor pay for its measuring.
    const { poolMetrics, measureManager } = await import("./registries.ts");
    own ??= measureManager(unitOfWork);
    const registries = vitals ? [poolMetrics(vitals), own] : [own];
    const texts = await Promise.all(registries.map((registry) => registry.metrics()));
    return reply.type(own.contentType).send(texts.join("\n"));
  });
};

/** An answer waits for the commit under way, and a scrape must be able to tell that this is stuck. */
function unlessStuck<Answer>({ clock, unitOfWork }: Context, answer: Promise<Answer>): Promise<Answer | undefined> {
  return new Promise((resolve, reject) => {
    const cancel = every(clock, TIMEOUT_MS / 4, () => {
      if (unitOfWork.isStalled || unitOfWork.waitedMs < TIMEOUT_MS) return;
      cancel();
      resolve(undefined);
    });
    void answer.then(resolve, reject).finally(cancel);
  });
}

async function handlerOf(
  pool: Pool,
  request: FastifyRequest,
  reply: FastifyReply,
): Promise<RequestHandler<PoolRequest>> {
  if (request.headers.authorization !== undefined) return (await authenticate(pool, request, reply)).handler;
  const origin = originOf(pool.config(), request);
  if (!admitsAnonymous(pool.config(), origin)) {
    throw new UserError({
      code: "no-token",
      problem: "the pool's SEC_* knobs allow no anonymous query on this connection",
      cure: "send Authorization: Bearer TOKEN, with one from `kuntur token create --user`",
    });
  }
  if (mayBeRebound(pool.config(), request)) {
    throw new UserError({
      code: "no-token",
      problem: "a browser without a token must call the manager by a name that the pool knows",
      cure: "use its address, or its name in COLLECTOR_HOST",
    });
  }
  const { address, isThisMachine } = origin;
  const handler = pool.manager.handlerFor({ hosts: [address, ...(await origin.names())], isThisMachine });
  limitRequest(handler.name, request, reply);
  return handler;
}

/** The rule for HTCondor's clients that do not say who they are. */
function admitsAnonymous(config: Config, { isPrivate }: Origin): boolean {
  const site = (feature: string): string =>
    (config.get(`SEC_READ_${feature}`) ?? config.string(`SEC_DEFAULT_${feature}`)).toUpperCase();
  if (!isPrivate && [site("ENCRYPTION"), site("INTEGRITY")].includes("REQUIRED")) return false;
  return site("AUTHENTICATION") !== "REQUIRED" || /\bANONYMOUS\b/.test(site("AUTHENTICATION_METHODS"));
}
