import type { Clock } from "../base/clock.ts";
import { UserError } from "../base/errors.ts";
import { Turns } from "../base/turns.ts";
import type { Caller } from "../protocol/access-messages.ts";
import { type Desk, principalOfVisitor, type Visitor } from "../protocol/desk.ts";
import { MANAGER_AWAY } from "../protocol/greeting.ts";
import type { LocalPeer } from "../protocol/link.ts";
import { guestRefusal, nameOf } from "../protocol/principal.ts";
import { type AnswerTo, type QueueRequest, queueRequest } from "../protocol/requests.ts";
import { MOST_CALLS_AT_ONCE, validated } from "../protocol/serving.ts";
import type { AccessSettings } from "./settings.ts";
import { type Client, type Privileges, vouchFor } from "./vouching.ts";

/** HTCondor's clients give up after 20 s. */
const VISITOR_PATIENCE_MS = 15_000;
const RETRY_MS = 200;

export interface ClientsOptions extends Privileges {
  readonly clock: Clock;
  /** Whether a caller runs as the access point's own account, or as root. */
  isOwnAccount(peer: LocalPeer): boolean;
  /** Whether a caller is the job of a user who has no account on this machine. */
  isGuest?(peer: LocalPeer): boolean;
}

interface Admitted extends Caller {
  /** What its limits are counted under. */
  readonly name: string;
  readonly forward: (request: QueueRequest) => Promise<unknown>;
}

/** Passes users' requests on to the manager, each in its user's turn and with the access point's word on who asks. */
export class Clients {
  private readonly turns = new Turns(MOST_CALLS_AT_ONCE);

  constructor(
    private readonly options: ClientsOptions,
    private readonly settings: () => AccessSettings,
    private readonly ask: (caller: Caller, request: QueueRequest) => Promise<unknown>,
  ) {}

  clientOf(visitor: Visitor): Client {
    const principal = principalOfVisitor(visitor);
    if (!("uid" in visitor)) return { principal };
    const isOwnAccount = this.options.isOwnAccount(visitor);
    if (!isOwnAccount && this.options.isGuest?.(visitor)) throw guestRefusal(visitor.account);
    return { principal, isRoot: visitor.uid === 0, isOwnAccount };
  }

  /** Throws unless the client may read. Each of its requests is judged again, by the settings of the time. */
  admit(client: Client): Admitted {
    const vouch = (kind: QueueRequest["kind"]): Caller => vouchFor(client, kind, this.settings(), this.options);
    const reader = vouch("queryJobs");
    const name = rationNameOf(reader);
    const forward = (request: QueueRequest): Promise<unknown> =>
      this.turns.take(`${name} ${request.kind}`, async () => this.ask(vouch(request.kind), request));
    return { ...reader, name, forward };
  }

  deskFor(visitor: Visitor): Desk<QueueRequest> {
    const { principal, forward, ...about } = this.admit(this.clientOf(visitor));
    return {
      ...about,
      isAnonymous: principal.isAnonymous === true,
      require: (level) => this.settings().authorization.require(principal, level),
      call: async <Sent extends QueueRequest>(request: Sent) =>
        (await this.patiently(() => forward(validated(queueRequest, request)))) as AnswerTo<Sent>,
    };
  }

  private async patiently(attempt: () => Promise<unknown>): Promise<unknown> {
    const { clock } = this.options;
    for (const endMs = clock.monotonicMs() + VISITOR_PATIENCE_MS; ; ) {
      try {
        return await attempt();
      } catch (error) {
        if (!(error instanceof UserError && error.code === MANAGER_AWAY && clock.monotonicMs() < endMs)) throw error;
        await new Promise<void>((resolve) => clock.after(RETRY_MS, resolve));
      }
    }
  }
}

function rationNameOf({ principal, account }: Caller): string {
  if (principal.isAnonymous) return nameOf(principal);
  return principal.token?.machine === undefined ? account : `${account} on ${nameOf(principal)}`;
}
