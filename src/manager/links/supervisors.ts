import { messageOf, UserError } from "../../base/errors.ts";
import { nearestName } from "../../base/names.ts";
import { hostOf } from "../../protocol/addresses.ts";
import { isLocal, type Link } from "../../protocol/link.ts";
import type { Principal } from "../../protocol/principal.ts";
import { follow, PendingCalls } from "../../protocol/serving.ts";
import {
  type DaemonAnswer,
  type DaemonRequest,
  type FromSupervisor,
  fromSupervisor,
  type RelayAnswer,
  type RelayRequest,
  type ToSupervisor,
} from "../../protocol/supervisor-messages.ts";
import type { Context } from "../context.ts";

interface Session {
  readonly host: string;
  readonly link: Link<ToSupervisor>;
  readonly calls: PendingCalls<DaemonAnswer>;
  hello?: Extract<FromSupervisor, { kind: "hello" }>;
}

export type FollowUpResult = "done" | "failed" | "unreached";

const ANSWER_LIMIT_MS = 7000;
/** Supervisors dial again within this time of a manager's start, and until then an unknown name may be a late one. */
const GATHERING_MS = 2000;
const GATHERING_PAUSE_MS = 50;

const AFTER_DRAIN = {
  reconfig: { kind: "reconfig", daemon: "STARTD" },
  restart: { kind: "restart", daemon: "STARTD", peaceful: false },
  exit: { kind: "off", daemon: "STARTD", pace: "graceful" },
} as const satisfies Record<string, DaemonRequest>;

/** The machines' supervisors, to which the manager passes commands such as `condor_off`. */
export class Supervisors {
  onJoin: () => void = () => {};
  private readonly sessions = new Set<Session>();
  private readonly gatheredAtMs: number;

  constructor(private readonly context: Context) {
    this.gatheredAtMs = context.clock.monotonicMs() + GATHERING_MS;
  }

  serve(name: string, link: Link<ToSupervisor>): void {
    const session: Session = { host: name, link, calls: new PendingCalls(this.context.clock) };
    // A machine that has lost its link may be back before the loss shows here.
    for (const other of isLocal(link.peer) ? [] : this.sessions) {
      if (other.host !== name) continue;
      other.link.close();
      this.end(other, "it has linked again");
    }
    this.sessions.add(session);
    const handle = (message: FromSupervisor): void => {
      if (message.kind === "hello") session.hello = message;
      else session.calls.settle(message);
    };
    follow(link, fromSupervisor, handle, (reason) => this.end(session, reason));
    this.onJoin();
  }

  get all(): Iterable<Pick<Session, "host" | "hello">> {
    return this.sessions;
  }

  async relay(given: Principal, { host, request }: RelayRequest): Promise<RelayAnswer> {
    const { clock, settings } = this.context;
    while (this.named(host).length === 0 && clock.monotonicMs() < this.gatheredAtMs)
      await new Promise<void>((resolve) => clock.after(GATHERING_PAUSE_MS, resolve));
    const session = this.theOneNamed(host);
    const deadlineMs = clock.monotonicMs() + ANSWER_LIMIT_MS;
    const isFar = !isLocal(session.link.peer);
    const caller = given.isRemote
      ? given
      : { ...given, hosts: [...settings.names], ...(isFar && { isRemote: true, domain: settings.domain }) };
    const answer = await this.ask(session, { caller, request, deadlineMs });
    return { ...answer, host: session.host };
  }

  /** Acts on the machine's agent, on the manager's own authority. */
  async afterDrain(host: string, action: keyof typeof AFTER_DRAIN): Promise<FollowUpResult> {
    const [session] = this.named(host);
    if (!session) return "unreached";
    const request = AFTER_DRAIN[action];
    const problems = await this.ask(session, { request }).then(
      ({ failures = [] }) => failures,
      (error: unknown) => [messageOf(error)],
    );
    if (problems.length === 0) return "done";
    if (!this.sessions.has(session)) return "unreached";
    this.context.log.warn({ host, request, problems }, "what was to follow a drain failed");
    return "failed";
  }

  private ask({ host, link, calls }: Session, message: Omit<ToSupervisor, "id">): Promise<DaemonAnswer> {
    return calls.call((id) => link.send({ id, ...message }), ANSWER_LIMIT_MS, {
      code: "no-answer",
      problem: `the condor_master of ${host} has not answered in ${ANSWER_LIMIT_MS / 1000} s`,
      cure: "the machine may be frozen; `kuntur quarantine` keeps jobs off it without an answer",
    });
  }

  private end(session: Session, reason: string): void {
    this.sessions.delete(session);
    session.calls.failAll({ code: "no-answer", problem: `lost the condor_master of ${session.host}: ${reason}` });
  }

  private named(name: string): Session[] {
    const wanted = hostOf(name);
    const fitting = [...this.sessions].filter(({ host }) => `${host.toLowerCase()}.`.startsWith(`${wanted}.`));
    const exact = fitting.filter(({ host }) => host.length === wanted.length);
    return exact.length > 0 ? exact : fitting;
  }

  private theOneNamed(name: string): Session {
    const [session, ...others] = this.named(name);
    if (session && others.length === 0) return session;
    if (session) {
      const cure = `name one of ${[session, ...others].map(({ host }) => host).join(", ")}, or give the command on the machine`;
      throw new UserError({ code: "ambiguous-machine", problem: `${name} fits more than one machine`, cure });
    }
    const spellings = [...this.sessions].flatMap(({ host }) => [host, host.replace(/\..*/, "")]);
    const nearest = nearestName(hostOf(name), spellings);
    throw new UserError({
      code: "no-such-machine",
      problem: `Can't find address for master ${name}`,
      cure: nearest
        ? `did you mean ${nearest}?`
        : "see that its condor_master runs; `condor_status -master` lists those that do",
    });
  }
}
