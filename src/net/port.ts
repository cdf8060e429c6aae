import { once } from "node:events";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";
import { setImmediate as nextTurn } from "node:timers/promises";
import { messageOf, UserError } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import type { Config } from "../languages/config/index.ts";
import { Limit, UNAUTHENTICATED } from "../protocol/limits.ts";
import { KEEP_ALIVE_MS, plainAddress } from "./far-end.ts";

const BACKLOG = 4096;

/** Takes a connection over, with all that has arrived still unread. It refuses by throwing. */
export type Reception = (socket: Socket) => void | Promise<void>;

export type Protocol = "tls" | "cedar" | "http";

/** A daemon's one TCP port. The first byte that a caller sends shows which protocol it speaks. */
export class Port {
  private readonly server: Server;

  constructor(
    private readonly config: Config,
    private readonly log: Log,
    private readonly receptions: Readonly<Partial<Record<Protocol, Reception>>>,
  ) {
    const options = { noDelay: true, keepAlive: true, keepAliveInitialDelay: KEEP_ALIVE_MS };
    this.server = createServer(options, (socket) => {
      const caller = plainAddress(socket.remoteAddress);
      this.receive(
        socket.on("error", () => {}),
        caller,
      ).catch((error: unknown) => {
        log.warn({ caller, problem: messageOf(error) }, "dropped a caller");
        socket.destroy();
      });
    });
  }

  /** Absent until it listens. */
  get number(): number | undefined {
    return (this.server.address() as AddressInfo | null)?.port;
  }

  /** `knob` is what chooses the port. A second call moves the listener, and leaves its connections open. */
  async listen(port: number, knob: string, only?: string): Promise<void> {
    const { server, config, log } = this;
    const ipv6Only = isProtocolOff(config, "ENABLE_IPV4");
    const everywhere = isProtocolOff(config, "ENABLE_IPV6") ? "0.0.0.0" : ipv6Only ? "::" : undefined;
    const host = only ?? (config.boolean("BIND_ALL_INTERFACES") ? everywhere : config.string("IP_ADDRESS"));
    if (server.listening) server.close().removeAllListeners("error");
    server.listen({ host, port, ipv6Only: ipv6Only && host === "::", backlog: BACKLOG });
    await once(server, "listening").catch((error: Error) => {
      const cure = `stop what has the port, or change ${knob}${host ? " or NETWORK_INTERFACE" : ""}`;
      throw new UserError({ code: "address-in-use", problem: `cannot listen on port ${port}: ${error.message}`, cure });
    });
    server.on("error", (error) => log.error({ problem: error.message }, "cannot accept a connection"));
    log.info({ host, port: this.number }, "listening");
  }

  private async receive(socket: Socket, caller: string): Promise<void> {
    const limit = new Limit(`an unauthenticated caller from ${caller}`, UNAUTHENTICATED);
    try {
      const first = await firstByteOf(socket);
      // One that only hangs up is a health check.
      if (first === undefined) return void socket.destroy();
      const protocol = protocolOf(first);
      if (protocol === "tls" && (await hasHungUp(socket))) return void socket.destroy();
      const reception = protocol && this.receptions[protocol];
      if (!reception) throw new Error("it speaks neither TLS nor HTCondor's protocol, nor HTTP to a manager");
      await reception(socket);
    } finally {
      limit.giveBack();
    }
  }
}

/**
 * When a whole pool dials at once, callers give up while they wait in the backlog, and dial again. Handshakes with
 * those that have gone would keep the backlog full for ever.
 */
async function hasHungUp(socket: Socket): Promise<boolean> {
  const opening: Buffer = socket.read();
  // The end of the stream is read in the turn after its last bytes.
  await nextTurn();
  await nextTurn();
  if (socket.readableEnded || socket.destroyed) return true;
  socket.unshift(opening);
  return false;
}

function firstByteOf(socket: Socket): Promise<number | undefined> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(
      () => reject(new Error(`it sent nothing for ${UNAUTHENTICATED.timeoutMs / 1000} s`)),
      UNAUTHENTICATED.timeoutMs,
    );
    const settle = (chunk?: Buffer | boolean): void => {
      clearTimeout(timer);
      socket.pause().off("data", settle).off("close", settle);
      if (typeof chunk === "object") socket.unshift(chunk);
      resolve(typeof chunk === "object" ? chunk[0] : undefined);
    };
    socket.on("data", settle).on("close", settle);
  });
}

/** TLS begins with the type of its record, HTCondor's packet with whether it ends a message, and HTTP with a method. */
function protocolOf(firstByte: number): Protocol | undefined {
  if (firstByte === 0x16) return "tls";
  if (firstByte <= 1) return "cedar";
  return /[A-Z]/.test(String.fromCharCode(firstByte)) ? "http" : undefined;
}

export function isProtocolOff(config: Config, knob: "ENABLE_IPV4" | "ENABLE_IPV6"): boolean {
  return /^(false|no|f|0)$/i.test(config.string(knob));
}
