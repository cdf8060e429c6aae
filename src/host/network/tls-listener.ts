import type { AddressInfo, Socket } from "node:net";
import { createServer, type Server, type TLSSocket } from "node:tls";
import { messageOf, systemCodeOf, UserError } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import type { KeyAndCertificate } from "../../core/tokens.ts";
import type { Config } from "../../languages/config/index.ts";
import { CallerLink } from "../../protocol/caller-link.ts";
import { Ration, STRANGER } from "../../protocol/rations.ts";
import { KEEP_ALIVE_MS, peerOf, plainAddress, TLS_SETTINGS } from "./tls-peer.ts";

const BACKLOG = 4096;

/** Takes callers from other machines. Whoever completes the handshake is still a stranger, until it shows a token. */
export class TlsListener {
  private readonly server: Server;
  /** Connections that have not finished the handshake, by their far ends. */
  private readonly shaking = new Map<string, Ration>();

  constructor(
    private readonly config: Config,
    private readonly log: Log,
    accept: (link: CallerLink) => void,
  ) {
    const usesDns = !config.boolean("NO_DNS");
    const options = { noDelay: true, keepAlive: true, keepAliveInitialDelay: KEEP_ALIVE_MS };
    this.server = createServer({ ...TLS_SETTINGS, ...options, handshakeTimeout: STRANGER.patienceMs });
    this.server.on("connection", (socket: Socket) => this.guarded(socket, () => this.count(socket)));
    this.server.on("secureConnection", (socket) => {
      this.uncount(farEndOf(socket));
      this.guarded(socket, () => accept(new CallerLink(socket, peerOf(socket, usesDns), false)));
    });
    this.server.on("tlsClientError", (error, socket) => this.failedHandshake(error, socket));
  }

  get port(): number | undefined {
    return (this.server.address() as AddressInfo | null)?.port;
  }

  present({ key, certificate }: KeyAndCertificate): void {
    this.server.setSecureContext({ ...TLS_SETTINGS, key, cert: certificate });
  }

  /** `knob` is what chooses the port. */
  listen(port: number, knob: string): Promise<void> {
    const { server, config, log } = this;
    const host = config.boolean("BIND_ALL_INTERFACES") ? undefined : config.string("IP_ADDRESS");
    return new Promise((resolve, reject) => {
      const fail = (error: Error): void => {
        const cure = `stop what has the port, or change ${knob}${host ? " or NETWORK_INTERFACE" : ""}`;
        server.off("listening", succeed);
        reject(
          new UserError({ code: "address-in-use", problem: `cannot listen on port ${port}: ${error.message}`, cure }),
        );
      };
      const succeed = (): void => {
        server.off("error", fail).on("error", (error) => log.error({ problem: error.message }, "cannot take a caller"));
        log.info({ host, port: this.port }, "listening for other machines");
        resolve();
      };
      server.once("error", fail).once("listening", succeed).listen({ host, port, backlog: BACKLOG });
    });
  }

  close(): void {
    this.server.close();
  }

  private count(socket: Socket): void {
    const farEnd = farEndOf(socket);
    this.uncount(farEnd);
    this.shaking.set(farEnd, new Ration(`a stranger as ${plainAddress(socket.remoteAddress)}`, STRANGER));
    socket.once("close", () => this.uncount(farEnd));
  }

  private uncount(farEnd: string): void {
    this.shaking.get(farEnd)?.giveBack();
    this.shaking.delete(farEnd);
  }

  private guarded(socket: Socket, work: () => void): void {
    try {
      work();
    } catch (error) {
      this.log.warn({ caller: plainAddress(socket.remoteAddress), problem: messageOf(error) }, "dropped a caller");
      socket.destroy();
    }
  }

  /** A caller that only hangs up is a health check, or one that another manager has answered first. */
  private failedHandshake(error: Error, socket: TLSSocket): void {
    const problem = `no TLS handshake: ${systemCodeOf(error) ?? error.message}`;
    if (systemCodeOf(error) !== "ECONNRESET")
      this.log.warn({ caller: plainAddress(socket.remoteAddress), problem }, "dropped a caller");
    socket.destroy();
  }
}

function farEndOf({ remoteAddress, remotePort }: Socket): string {
  return `${remoteAddress} ${remotePort}`;
}
