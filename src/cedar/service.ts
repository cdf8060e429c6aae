import { UserError } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { ClassAd } from "../languages/classad/index.ts";
import type { Level } from "../protocol/authorization.ts";
import type { Principal } from "../protocol/principal.ts";
import type { RequestHandler } from "../protocol/request-handler.ts";
import type { Request, RequestOf } from "../protocol/requests.ts";
import type { Channel } from "./channel.ts";
import type { Incoming } from "./values.ts";

/** One command of one client, who has been authorized. */
export interface CommandContext<R extends Request> {
  readonly channel: Channel;
  readonly handler: RequestHandler<R>;
  readonly caller: Principal;
  readonly log: Log;
  /** The `sock` of the address that the client called. */
  readonly socketName?: string;
  /** The command's first message. */
  readonly opening: () => Promise<Incoming>;
}

export interface Handler<R extends Request> {
  readonly level: Level;
  /** It is served only at an address whose `sock` fits this. */
  readonly sockets?: RegExp;
  serve(context: CommandContext<R>): Promise<void>;
}

/** What one daemon answers, by the commands' names. */
export type Service<R extends Request> = Readonly<Record<string, Handler<R>>>;

export function onlyAt<R extends Request>(sockets: RegExp, service: Service<R>): Service<R> {
  return Object.fromEntries(Object.entries(service).map(([name, handler]) => [name, { ...handler, sockets }]));
}

/** Clients send these to end a conversation, or to see whether they are authorized. */
export const NO_OPS = {
  DC_NOP: { level: "READ", serve: async (): Promise<void> => {} },
  DC_NOP_READ: { level: "READ", serve: async (): Promise<void> => {} },
  DC_NOP_WRITE: { level: "WRITE", serve: async (): Promise<void> => {} },
} as const;

const OTHER_LEVELS = [
  "NEGOTIATOR",
  "ADMINISTRATOR",
  "CONFIG",
  "DAEMON",
  "ADVERTISE_STARTD",
  "ADVERTISE_SCHEDD",
  "ADVERTISE_MASTER",
] as const;

/** What every daemon answers, beside `NO_OPS`: `condor_ping` at the other levels, and `condor_token_fetch`. */
export const SECURITY_COMMANDS: Service<RequestOf<"fetchToken">> = {
  ...Object.fromEntries(OTHER_LEVELS.map((level) => [`DC_NOP_${level}`, { ...NO_OPS.DC_NOP, level }])),
  DC_NOP_OWNER: { ...NO_OPS.DC_NOP, level: "ADMINISTRATOR" },
  DC_GET_SESSION_TOKEN: {
    level: "READ",
    async serve({ channel, handler, opening }) {
      const asked = ClassAd.fromRecord((await opening()).ad());
      const seconds = asked.number("TokenLifetime") ?? -1;
      try {
        const { token } = await handler.call({
          kind: "fetchToken",
          limits: asked.string("LimitAuthorization")?.match(/\w+/g) ?? [],
          lifetimeSeconds: seconds < 0 ? undefined : seconds,
          keyName: asked.string("RequestedKey") || undefined,
        });
        await channel.send({ Token: token });
      } catch (error) {
        if (!(error instanceof UserError)) throw error;
        await channel.send({ ErrorString: error.complaint.problem, ErrorCode: 1 });
      }
    },
  },
};
