import type { Duplex } from "node:stream";
import type { Clock } from "../base/clock.ts";
import { messageOf, UserError } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import type { UserFiles } from "../host/files/user-files.ts";
import type { Config } from "../languages/config/index.ts";
import { type FromAccessPoint, runFiles, type ToAccessPoint, toAccessPoint } from "../protocol/access-messages.ts";
import { accessPointNameOf, poolAddress } from "../protocol/addresses.ts";
import { type Greeting, MANAGER_AWAY, PROTOCOL_VERSION, type Reply, type Welcome } from "../protocol/greeting.ts";
import type { Dial, Link, Peer } from "../protocol/link.ts";
import { type QueueRequest, queueRequest } from "../protocol/requests.ts";
import { type Admission, receive, serveCalls, validated } from "../protocol/serving.ts";
import { Uplink } from "../protocol/uplink.ts";
import { LogWriter } from "./log-writer.ts";
import { Publisher } from "./publisher.ts";
import { type AccessSettings, accessSettingsOf } from "./settings.ts";

export interface AccessPointOptions {
  readonly config: Config;
  readonly clock: Clock;
  readonly log: Log;
  readonly dial: Dial;
  /** Only in a pool that is for its owner alone. */
  readonly rootMaySubmit: boolean;
  /** Whether a caller runs as the access point's own account, or as root. */
  isOwnAccount(peer: Peer): boolean;
  filesOf(owner: string): UserFiles;
}

const READING: ReadonlySet<QueueRequest["kind"]> = new Set(["queryJobs", "groupJobs", "queryHistory", "whyJob"]);
const MANAGER_IS_AWAY = { code: MANAGER_AWAY, problem: "it has no link to the manager" };

/** Where users and their files meet the pool. It keeps no state: it vouches for callers, and acts for the manager. */
export class AccessPoint {
  private settings: AccessSettings;
  private readonly welcome: Omit<Welcome, "account">;
  private readonly uplink: Uplink<ToAccessPoint, FromAccessPoint>;
  private readonly logWriter: LogWriter;
  private readonly publisher: Publisher;
  private readonly unanswered = new Map<number, (reply: Omit<Reply, "id">) => void>();
  private lastId = 0;

  constructor(private readonly options: AccessPointOptions) {
    const { config, clock, log, dial } = options;
    const filesOf = (owner: string): UserFiles => options.filesOf(owner);
    const report = (message: FromAccessPoint): void => this.uplink.send(message);
    this.settings = accessSettingsOf(config);
    this.welcome = { name: accessPointNameOf(config), address: `<${poolAddress(config)}>` };
    this.logWriter = new LogWriter(clock, log, filesOf, report);
    this.publisher = new Publisher(clock, log, filesOf, report);
    this.uplink = new Uplink({
      clock,
      log,
      dial,
      greeting: { protocol: PROTOCOL_VERSION, role: "access", name: this.welcome.name },
      schema: toAccessPoint,
      connected: () => report({ kind: "settings", settings: this.settings.queue }),
      message: (message) => this.handle(message),
      lost: () => this.linkLost(),
    });
  }

  /** `detach` turns the link into a plain stream, if it turns out to be for a transfer. */
  accept(link: Link<unknown>, detach: () => Duplex): void {
    receive(link, this.options.log, (greeting) => this.admit(link, detach, greeting));
  }

  /** Throws, and changes nothing, if the configuration is faulty. */
  reconfigure(config: Config): void {
    this.settings = accessSettingsOf(config);
    this.uplink.send({ kind: "settings", settings: this.settings.queue });
  }

  stop(): void {
    this.uplink.close();
  }

  private async admit(link: Link<unknown>, detach: () => Duplex, greeting: Greeting): Promise<Admission> {
    const { welcome, options } = this;
    const { peer } = link;
    if (greeting.role === "client") {
      this.settings.authorization.require(peer.account, "READ");
      return {
        welcome,
        serve: () => serveCalls(link, queueRequest, options.log, (request) => this.forward(peer, request)),
      };
    }
    if (greeting.role !== "transfer")
      throw new UserError({ code: "wrong-daemon", problem: "this is an access point, not the manager" });
    if (!options.isOwnAccount(peer)) this.settings.authorization.require(peer.account, "DAEMON");
    const { owner, ...runOfJob } = validated(
      runFiles,
      await this.ask((id) => ({ kind: "findRun", id, run: greeting.run })),
    );
    const files = options.filesOf(owner);
    const broke = (error: unknown): void =>
      options.log.warn({ run: greeting.run, problem: messageOf(error) }, "a transfer broke off");
    return { welcome, serve: () => void files.serve(runOfJob, detach()).catch(broke) };
  }

  private async forward(peer: Peer, request: QueueRequest): Promise<unknown> {
    const { authorization, superUsers, trustsAllUsers, queue } = this.settings;
    const { account } = peer;
    authorization.require(account, READING.has(request.kind) ? "READ" : "WRITE");
    if (request.kind === "reserveCluster" && peer.uid === 0 && !this.options.rootMaySubmit) {
      throw new UserError({
        code: "root-may-not-submit",
        problem: "Submitting jobs as user/group 0 (root) is not allowed for security reasons.",
        cure: "submit as an ordinary user",
      });
    }
    const isSuperUser =
      trustsAllUsers ||
      (peer.uid !== 0 && this.options.isOwnAccount(peer)) ||
      superUsers.some((name) => name === account || name === `${account}@${queue.domain}`);
    return this.ask((id) => ({ kind: "call", id, caller: { account, isSuperUser }, request }));
  }

  private async ask(question: (id: number) => FromAccessPoint): Promise<unknown> {
    if (!this.uplink.isUp) throw new UserError(MANAGER_IS_AWAY);
    const id = ++this.lastId;
    this.uplink.send(question(id));
    const { answer, complaint } = await new Promise<Omit<Reply, "id">>((resolve) => this.unanswered.set(id, resolve));
    this.unanswered.delete(id);
    if (complaint) throw new UserError(complaint);
    return answer;
  }

  private handle(message: ToAccessPoint): void {
    switch (message.kind) {
      case "answer":
        return this.unanswered.get(message.id)?.(message);
      case "log":
        return this.logWriter.add(message);
      case "publish":
        return void this.publisher.publish(message);
      case "discard":
        return void this.publisher.discard(message);
    }
  }

  private linkLost(): void {
    this.logWriter.linkLost();
    for (const resolve of this.unanswered.values()) resolve({ complaint: MANAGER_IS_AWAY });
  }
}
