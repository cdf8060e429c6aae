import type { Log } from "../base/log.ts";
import type { Level } from "../protocol/authorization.ts";
import type { RequestHandler } from "../protocol/request-handler.ts";
import type { Request } from "../protocol/requests.ts";
import type { Channel } from "./channel.ts";
import type { Incoming } from "./values.ts";

/** One command of one client, who has been authorized. */
export interface CommandContext<R extends Request> {
  readonly channel: Channel;
  readonly handler: RequestHandler<R>;
  readonly log: Log;
  /** The command's first message. */
  readonly opening: () => Promise<Incoming>;
}

export interface Handler<R extends Request> {
  readonly level: Level;
  serve(context: CommandContext<R>): Promise<void>;
}

/** What one daemon answers, by the commands' names. */
export type Service<R extends Request> = Readonly<Record<string, Handler<R>>>;

/** Clients send these to end a conversation, or to see whether they are authorized. */
export const NO_OPS = {
  DC_NOP: { level: "READ", serve: async (): Promise<void> => {} },
  DC_NOP_READ: { level: "READ", serve: async (): Promise<void> => {} },
  DC_NOP_WRITE: { level: "WRITE", serve: async (): Promise<void> => {} },
} as const;
