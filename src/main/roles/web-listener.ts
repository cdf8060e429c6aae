import { readFileSync } from "node:fs";
import type { Socket } from "node:net";
import { createSecureContext, type SecureContext } from "node:tls";
import { messageOf, UserError } from "../../base/errors.ts";
import type { Config } from "../../languages/config/index.ts";
import type { Manager } from "../../manager/manager.ts";
import { Port } from "../../net/port.ts";
import { isPersonalPool } from "../../os/pool-account.ts";
import { formatAddress, networkAddressOf, ownManagerOf } from "../../protocol/addresses.ts";
import type { LocalPeer } from "../../protocol/link.ts";

const LOOPBACK = "127.0.0.1";
const PORT_KNOB = "KUNTUR_PERSONAL_HTTP_PORT";

/** The manager's HTTP front end, which is loaded for its first caller. */
export class WebListener {
  private reception: Promise<(socket: Socket, peer?: LocalPeer) => void> | undefined;
  private personalPort: Promise<number> | undefined;
  private site: { readonly config: Config; readonly context: SecureContext | undefined } | undefined;

  constructor(
    private readonly config: () => Config,
    private readonly manager: Manager,
  ) {}

  /** `peer` is given for a caller on the local socket. */
  async take(socket: Socket, peer?: LocalPeer): Promise<void> {
    const { config, manager } = this;
    this.reception ??= import("../../api/server.ts").then(({ startHttp }) => startHttp({ config, manager }));
    (await this.reception)(socket, peer);
  }

  /** The site's own certificate, if it has one. A reconfig reads it afresh. */
  siteCertificate(): SecureContext | undefined {
    const config = this.config();
    if (this.site?.config !== config) this.site = { config, context: readSiteCertificate(config) };
    return this.site.context;
  }

  /** `portOf` gives the port that the manager listens on. */
  inviteTo(portOf: () => Promise<number>): void {
    const { sessions, authority } = this.manager.parts;
    sessions.openTo(async (caller, secure) => {
      const config = this.config();
      const published = config.get("KUNTUR_HTTP_URL");
      if (published && secure !== false) return published.replace(/\/+$/, "");
      const isSecure = secure ?? (caller.isRemote === true || this.siteCertificate() !== undefined);
      if (isSecure && isPersonalPool(config)) {
        const problem = "a personal pool serves its console only on its own machine, by plain HTTP";
        throw new UserError({ code: "personal-pool", problem, cure: "run kuntur console there, without --https" });
      }
      if (isSecure && !this.siteCertificate()) await authority.establish();
      const host = isPersonalPool(config) ? LOOPBACK : networkAddressOf(ownManagerOf(config)).host;
      return `${isSecure ? "https" : "http"}://${formatAddress({ host, port: await portOf() })}`;
    });
  }

  /** A personal pool listens only once somebody signs in, and after a restart where its sessions expect it. */
  async openPersonally(): Promise<void> {
    const config = this.config();
    const portOf = (wanted: number): Promise<number> => (this.personalPort ??= this.listenPersonally(wanted));
    const usual = config.integer(PORT_KNOB, networkAddressOf(ownManagerOf(config)).port);
    this.inviteTo(() => portOf(usual));
    const earlier = /^http:.*:(\d+)$/.exec(this.manager.parts.sessions.originInUse ?? "")?.[1];
    if (earlier) await portOf(Number(earlier));
  }

  private async listenPersonally(wanted: number): Promise<number> {
    const port = new Port(this.config(), this.manager.context.log, { http: (socket) => this.take(socket) });
    await port.listen(wanted, PORT_KNOB, LOOPBACK).catch(() => port.listen(0, PORT_KNOB, LOOPBACK));
    return port.number ?? wanted;
  }
}

function readSiteCertificate(config: Config): SecureContext | undefined {
  const certificate = config.get("KUNTUR_HTTPS_CERTIFICATE");
  if (!certificate) return undefined;
  try {
    const key = readFileSync(config.get("KUNTUR_HTTPS_KEY") ?? certificate);
    return createSecureContext({ cert: readFileSync(certificate), key });
  } catch (error) {
    throw new UserError({
      code: "bad-knob",
      problem: `cannot use the certificate for HTTPS: ${messageOf(error)}`,
      cure: "let KUNTUR_HTTPS_CERTIFICATE and KUNTUR_HTTPS_KEY name PEM files that the manager can read",
    });
  }
}
