// The HTTP API, which the manager serves on its own port, with the console's files and the metrics.
// - A route under /api/v1 first learns who is calling (callers.ts) and applies that caller's limits (connections.ts).
// - It then makes the same requests as a command, under the same authorization. What needs a user's files, or changes
//   jobs, goes on to the job's access point.
// - A route's schemas, in protocol/http, validate what comes in, and make the OpenAPI description.
// - A route refuses by throwing a `UserError`, which errors.ts turns into a status and a body.
import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import type { Socket } from "node:net";
import { promisify } from "node:util";
import { gzip } from "node:zlib";
import { type FastifyReply, type FastifyRequest, fastify } from "fastify";
import { serializerCompiler, validatorCompiler, type ZodTypeProvider } from "fastify-type-provider-zod";
import { UserError } from "../base/errors.ts";
import { distFile } from "../os/system.ts";
import { API_ROOT } from "../protocol/http/common.ts";
import { UNAUTHENTICATED, USER } from "../protocol/limits.ts";
import type { LocalPeer } from "../protocol/link.ts";
import type { App, Pool, Routes } from "./api.ts";
import { authenticate } from "./callers.ts";
import { limitConnection, limitWork } from "./connections.ts";
import { answerError, answerUnreadable } from "./errors.ts";
import { monitoringRoutes } from "./metrics/routes.ts";
import { describeApi } from "./openapi.ts";
import { eventRoutes } from "./routes/events.ts";
import { jobChangeRoutes } from "./routes/job-changes.ts";
import { jobFileRoutes, jobRoutes } from "./routes/jobs.ts";
import { machineRoutes } from "./routes/machines.ts";
import { orderRoutes } from "./routes/orders.ts";
import { sessionRoutes } from "./routes/sessions.ts";
import { spoolingRoutes } from "./routes/spooling.ts";
import { userRoutes } from "./routes/users.ts";
import { viewRoutes } from "./routes/views.ts";

/** All that scripts/build-console.js makes. No request names a path on disk. */
const TYPES = {
  "index.html": "text/html; charset=utf-8",
  "console.js": "text/javascript; charset=utf-8",
  "console.css": "text/css; charset=utf-8",
  "icon.svg": "image/svg+xml",
  "typeface.woff2": "font/woff2",
  "licences.txt": "text/plain; charset=utf-8",
};

interface Asset {
  readonly plain: Buffer;
  readonly zipped: Buffer;
  readonly tag: string;
}

async function load(name: string): Promise<Asset> {
  const plain = await readFile(distFile(`console/${name}`));
  const tag = `W/"${createHash("sha256").update(plain).digest("base64url")}"`;
  return { plain, zipped: await promisify(gzip)(plain), tag };
}

const consoleRoutes: Routes = (app) => {
  for (const [name, type] of Object.entries(TYPES)) {
    let asset: Asset | undefined;
    app.get(name === "index.html" ? "/" : `/${name}`, { schema: { hide: true } }, async ({ headers }, reply) => {
      asset ??= await load(name);
      reply.headers({ etag: asset.tag, "cache-control": "no-cache", vary: "accept-encoding" });
      if (headers["if-none-match"] === asset.tag) return reply.code(304).send();
      reply.type(type);
      if (!/\bgzip\b/.test(headers["accept-encoding"] ?? "")) return reply.send(asset.plain);
      return reply.header("content-encoding", "gzip").send(asset.zipped);
    });
  }
};

/** Under `/api/v1`, for callers who have a token and may read. `callerOf` says who that is. */
const API_ROUTES: readonly Routes[] = [
  sessionRoutes,
  jobRoutes,
  jobChangeRoutes,
  jobFileRoutes,
  spoolingRoutes,
  machineRoutes,
  userRoutes,
  orderRoutes,
  eventRoutes,
  viewRoutes,
];

/** At the root, for anybody. */
const OPEN_ROUTES: readonly Routes[] = [consoleRoutes, monitoringRoutes];

const SECURITY_HEADERS = {
  "content-security-policy":
    "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
  "x-content-type-options": "nosniff",
  "referrer-policy": "no-referrer",
  "cross-origin-opener-policy": "same-origin",
  "cross-origin-resource-policy": "same-origin",
  "cache-control": "no-store",
};

/** Returns what takes a connection over. The manager's port has told already that it speaks HTTP. */
export async function startHttp(pool: Pool): Promise<(socket: Socket, peer?: LocalPeer) => void> {
  const { log } = pool.manager.context;
  const app: App = fastify({
    bodyLimit: 2 ** 20,
    requestTimeout: USER.timeoutMs,
    connectionTimeout: 2 * USER.timeoutMs,
    http: { headersTimeout: UNAUTHENTICATED.timeoutMs, connectionsCheckingInterval: 1000 },
    routerOptions: { maxParamLength: 512 },
    clientErrorHandler: answerUnreadable,
    frameworkErrors: (error, _request, reply) => answerError(error, reply.headers(SECURITY_HEADERS), log),
  }).withTypeProvider<ZodTypeProvider>();
  app.setValidatorCompiler(validatorCompiler).setSerializerCompiler(serializerCompiler);
  app.removeContentTypeParser("text/plain");
  app.setErrorHandler((error, _request, reply) => answerError(error, reply, log)).setNotFoundHandler(noSuchRoute);
  app.addHook("onRoute", limitWork);
  app.addHook("onRequest", async ({ method, headers }, reply) => {
    reply.headers(SECURITY_HEADERS);
    // Many clients say this of every request, and Fastify would then demand a body.
    if (method === "DELETE" && !Number(headers["content-length"])) delete headers["content-type"];
  });

  for (const routes of OPEN_ROUTES) routes(app, pool);
  await app.register(
    async (api: App) => {
      api.addHook("onRequest", async (request, reply) => {
        if (!request.routeOptions.config.isPublic) await authenticate(pool, request, reply);
      });
      await describeApi(api);
      for (const routes of API_ROUTES) routes(api, pool);
      api.setNotFoundHandler(noSuchRoute);
    },
    { prefix: API_ROOT },
  );
  await app.ready();
  // Node times slow requests out only on a server that has said this.
  app.server.emit("listening");
  return (socket, peer) => {
    if (socket.destroyed) return;
    limitConnection(pool.config(), socket, peer);
    app.server.emit("connection", socket);
    socket.resume();
  };
}

function noSuchRoute({ method, url, server }: FastifyRequest, reply: FastifyReply): never {
  const problem = `there is no route ${method} ${url.slice(0, 200)}`;
  const allowed = ["GET", "POST", "DELETE"].filter((other) => server.findRoute({ method: other, url }));
  if (allowed.length > 0) {
    reply.header("allow", allowed.join(", "));
    throw new UserError({ code: "wrong-method", problem, cure: `use ${allowed.join(" or ")}` });
  }
  throw new UserError({ code: "no-such-route", problem, cure: `${API_ROOT}/openapi.json lists them` });
}
