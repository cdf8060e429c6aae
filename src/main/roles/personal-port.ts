// A personal pool's ports. Each is on loopback, for HTCondor's clients, until the pool has a certificate authority: its
// owner has then asked for other machines. Loopback is open to every account, so ALLOW_* is what keeps them out.
import { readFileSync, rmSync } from "node:fs";
import { attempt } from "../../base/errors.ts";
import type { Config } from "../../languages/config/index.ts";
import type { Port } from "../../net/port.ts";
import { replaceDurably } from "../../os/durable-file.ts";
import { invitedPortFile } from "../../os/pool-account.ts";
import { type NetworkAddress, shortHashOf } from "../../protocol/addresses.ts";

const LOOPBACK = "127.0.0.1";
/** Below the ports that Linux gives to outgoing connections. */
const USUAL_PORTS = { first: 20_000, count: 10_000 };
const ROLES = {
  manager: { knob: "KUNTUR_PERSONAL_PORT", fileKnobs: ["COLLECTOR_ADDRESS_FILE"] },
  access: { knob: "KUNTUR_ACCESS_PORT", fileKnobs: ["SCHEDD_ADDRESS_FILE", "SCHEDD_DAEMON_AD_FILE"] },
};

export class PersonalPort {
  private widening: Promise<void> | undefined;
  private isWide = false;

  /** `announce` writes the files in which clients on this machine find the address. */
  constructor(
    private readonly config: Config,
    private readonly port: Port,
    private readonly role: keyof typeof ROLES,
    private readonly announce: (address: NetworkAddress) => void,
  ) {}

  get address(): NetworkAddress {
    const { config } = this;
    const host = this.isWide ? (config.get("TCP_FORWARDING_HOST") ?? config.string("IP_ADDRESS")) : LOOPBACK;
    return { host, port: this.port.number ?? 0 };
  }

  /** The same port each time if it is free, so that a client outlasts a restart. */
  async open(): Promise<void> {
    const { config, role } = this;
    const hash = Number.parseInt(shortHashOf(`${config.string("COLLECTOR_HOST")} ${role}`), 16);
    await this.listenOnLoopback(this.requiredPort() ?? USUAL_PORTS.first + (hash % USUAL_PORTS.count));
    // Another account may take the port next, and clients must not be sent there.
    const files = ROLES[role].fileKnobs.flatMap((knob) => config.get(knob) ?? []);
    process.once("exit", () => {
      for (const file of files) attempt(() => rmSync(file));
    });
  }

  /** Lets other machines in. It can be tried again after a failure. */
  widen(): Promise<void> {
    this.widening ??= this.listenWidely().catch((error: unknown) => {
      this.widening = undefined;
      throw error;
    });
    return this.widening;
  }

  private async listenWidely(): Promise<void> {
    const { config, role } = this;
    const present = this.address.port;
    const port = this.requiredPort() || present;
    try {
      await this.port.listen(port, ROLES[role].knob);
      if (role === "manager") replaceDurably(invitedPortFile(config), `${port}\n`);
    } catch (error) {
      await this.listenOnLoopback(present);
      throw error;
    }
    this.isWide = true;
    this.announce({ host: config.boolean("BIND_ALL_INTERFACES") ? LOOPBACK : config.string("IP_ADDRESS"), port });
  }

  private async listenOnLoopback(wanted: number): Promise<void> {
    const { knob } = ROLES[this.role];
    await this.port.listen(wanted, knob, LOOPBACK).catch(() => this.port.listen(0, knob, LOOPBACK));
    this.announce(this.address);
  }

  /** Machines keep the manager's address from their invitation, and learn the access point's from the manager. */
  private requiredPort(): number | undefined {
    const { config, role } = this;
    const chosen = config.get(ROLES[role].knob) === undefined ? undefined : config.integer(ROLES[role].knob);
    if (chosen || role !== "manager") return chosen;
    return Number(attempt(() => readFileSync(invitedPortFile(config), "utf8"))) || chosen;
  }
}
