import type { Socket } from "node:net";
import type { CedarOptions, CedarServer } from "../../cedar/server.ts";
import type { KeyAndCertificate } from "../../core/tokens.ts";
import type { Config } from "../../languages/config/index.ts";
import { farEndOf, plainAddress } from "../../net/far-end.ts";
import type { IdTokenIssuer } from "../../net/id-token-issuer.ts";
import { Port } from "../../net/port.ts";
import type { HttpsReception, TlsReception } from "../../net/tls-reception.ts";
import type { CallerLink } from "../../net/transfer-channel.ts";
import type { Request } from "../../protocol/requests.ts";

export interface ListenerOptions<R extends Request> extends Omit<CedarOptions<R>, "service"> {
  accept(link: CallerLink): void;
  /** Only the manager serves HTTP. */
  readonly web?: HttpsReception;
  /** Whether this is a manager that no machine can have joined, so that a caller over TLS is another pool's. */
  lacksAuthority?(): boolean;
  /** Called before a TLS handshake for which there is no certificate yet. */
  prepareTls?(): Promise<void>;
  loadService(): Promise<CedarOptions<R>["service"]>;
}

/** A role's TCP port, with a front end for each protocol. Each is loaded when it is first needed. */
export class Listener<R extends Request> {
  readonly port: Port;
  private tls: Promise<TlsReception> | undefined;
  private cedar: Promise<CedarServer<R>> | undefined;

  constructor(private readonly options: ListenerOptions<R>) {
    this.port = new Port(options.config(), options.log, {
      tls: (socket) => this.takeTls(socket),
      cedar: (socket) => this.takeCedar(socket),
      http: options.web && ((socket) => options.web?.take(socket)),
    });
  }

  /** From the first certificate on, other machines of the pool are let in. */
  async present(credentials: KeyAndCertificate): Promise<void> {
    (await this.loadTls()).present(credentials);
  }

  private loadTls(): Promise<TlsReception> {
    const { config, log, web } = this.options;
    this.tls ??= import("../../net/tls-reception.ts").then(
      ({ TlsReception }) => new TlsReception(usesDns(config()), log, (link) => this.options.accept(link), web),
    );
    return this.tls;
  }

  private async takeTls(socket: Socket): Promise<void> {
    if (!this.tls || this.options.lacksAuthority?.()) await this.options.prepareTls?.();
    if (!this.tls && !this.options.web?.siteCertificate()) {
      if (this.options.lacksAuthority?.())
        await (await import("../../net/foreign-tls.ts")).showForeignCertificate(socket);
      throw new Error("it has no certificate yet, which the first `kuntur invite` creates");
    }
    (await this.loadTls()).take(socket);
  }

  private async takeCedar(socket: Socket): Promise<void> {
    const { options } = this;
    if (!options.config().boolean("KUNTUR_WIRE_PROTOCOL")) throw new Error("KUNTUR_WIRE_PROTOCOL is false");
    const server = { host: plainAddress(socket.localAddress), port: socket.localPort ?? 0 };
    const connection = { socket, server, ...farEndOf(socket, usesDns(options.config())) };
    this.cedar ??= Promise.all([import("../../cedar/server.ts"), options.loadService()]).then(
      ([{ CedarServer }, service]) => new CedarServer({ ...options, service }),
    );
    (await this.cedar).accept(connection);
  }
}

export async function loadIssuer(config: () => Config): Promise<IdTokenIssuer> {
  return new (await import("../../net/id-token-issuer.ts")).IdTokenIssuer(config);
}

function usesDns(config: Config): boolean {
  return !config.boolean("NO_DNS");
}
