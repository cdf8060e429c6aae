import type {
  FastifyBaseLogger,
  FastifyInstance,
  RawReplyDefaultExpression,
  RawRequestDefaultExpression,
  RawServerDefault,
} from "fastify";
import type { ZodTypeProvider } from "fastify-type-provider-zod";
import type { Config } from "../languages/config/index.ts";
import type { Manager } from "../manager/manager.ts";

/** Fastify, with routes that take their types from their zod schemas. */
export type App = FastifyInstance<
  RawServerDefault,
  RawRequestDefaultExpression,
  RawReplyDefaultExpression,
  FastifyBaseLogger,
  ZodTypeProvider
>;

/** What routes work with. */
export interface Pool {
  readonly manager: Manager;
  readonly config: () => Config;
}

/** Adds some routes. They refuse by throwing a `UserError`. */
export type Routes = (app: App, pool: Pool) => void;

declare module "fastify" {
  interface FastifyContextConfig {
    /** It needs no token, though it is under `/api/v1`. */
    isPublic?: boolean;
  }
}
