import type { Socket } from "node:net";
import { createServer, type SecureContext, type Server, type TLSSocket } from "node:tls";
import { messageOf, systemCodeOf } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import type { KeyAndCertificate } from "../core/tokens.ts";
import { Limit, UNAUTHENTICATED } from "../protocol/limits.ts";
import { plainAddress } from "./far-end.ts";
import { PINNED_HTTP, peerOf, TLS_SETTINGS } from "./tls-peer.ts";
import { CallerLink } from "./transfer-channel.ts";

/** Takes the callers that do not ask for Kuntur's own protocol. */
export interface HttpsReception {
  take(socket: Socket): Promise<void>;
  siteCertificate(): SecureContext | undefined;
}

const [OWN_PROTOCOL] = TLS_SETTINGS.ALPNProtocols;
const HTTP = "http/1.1";

/** Does the TLS handshake with callers. They stay unauthenticated until they prove that they hold a token. */
export class TlsReception {
  private readonly server: Server;
  /** Connections that have not finished the handshake, by their far ends. */
  private readonly handshakes = new Map<string, Limit>();

  constructor(
    usesDns: boolean,
    private readonly log: Log,
    accept: (link: CallerLink) => void,
    https?: HttpsReception,
  ) {
    this.server = createServer({
      minVersion: TLS_SETTINGS.minVersion,
      handshakeTimeout: UNAUTHENTICATED.timeoutMs,
      ALPNCallback(this: TLSSocket, { protocols }) {
        if (!https || protocols.some((name) => name === OWN_PROTOCOL))
          return protocols.find((name) => name === OWN_PROTOCOL);
        if (protocols.includes(PINNED_HTTP)) return PINNED_HTTP;
        try {
          const certificate = https.siteCertificate();
          if (certificate) this.setKeyCert(certificate);
          return protocols.find((name) => name === HTTP);
        } catch (error) {
          log.error({ problem: messageOf(error) }, "cannot serve HTTPS");
          return undefined;
        }
      },
      // Kuntur's own callers send no name, and some clients of HTTPS name no protocol.
      SNICallback(_name, use) {
        try {
          use(null, https?.siteCertificate());
        } catch (error) {
          use(error as Error);
        }
      },
    });
    this.server.on("secureConnection", (socket) => {
      this.uncount(keyOf(socket));
      if (https && socket.alpnProtocol !== OWN_PROTOCOL)
        return void https
          .take(socket.on("error", () => {}))
          .catch((error: unknown) => this.drop(socket, messageOf(error)));
      try {
        accept(new CallerLink(socket, peerOf(socket, usesDns), false));
      } catch (error) {
        this.drop(socket, messageOf(error));
      }
    });
    this.server.on("tlsClientError", (error, socket) => {
      // A caller that only hangs up is one that another manager has answered first.
      if (systemCodeOf(error) === "ECONNRESET") socket.destroy();
      else this.drop(socket, `no TLS handshake: ${systemCodeOf(error) ?? error.message}`);
    });
  }

  present({ key, certificate }: KeyAndCertificate): void {
    this.server.setSecureContext({ ...TLS_SETTINGS, key, cert: certificate });
  }

  /** Throws if too many unauthenticated callers from that address are waiting. */
  take(socket: Socket): void {
    const key = keyOf(socket);
    this.uncount(key);
    this.handshakes.set(
      key,
      new Limit(`an unauthenticated caller from ${plainAddress(socket.remoteAddress)}`, UNAUTHENTICATED),
    );
    socket.once("close", () => this.uncount(key));
    this.server.emit("connection", socket);
  }

  private uncount(key: string): void {
    this.handshakes.get(key)?.giveBack();
    this.handshakes.delete(key);
  }

  private drop(socket: TLSSocket, problem: string): void {
    this.log.warn({ caller: plainAddress(socket.remoteAddress), problem }, "dropped a caller");
    socket.destroy();
  }
}

function keyOf({ remoteAddress, remotePort }: Socket): string {
  return `${remoteAddress} ${remotePort}`;
}
