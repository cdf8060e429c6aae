import { getOrAdd } from "../../base/collections.ts";
import { UserError } from "../../base/errors.ts";
import type { FromAccessPoint } from "../../protocol/access-messages.ts";
import type { ForwardedRequest, ForwardedRequestAnswers } from "../../protocol/forwarded-requests.ts";
import { isLocal, type Link } from "../../protocol/link.ts";
import type { Principal } from "../../protocol/principal.ts";
import { PendingCalls } from "../../protocol/serving.ts";
import type { Context } from "../context.ts";
import type { AccessPoints } from "./access-points.ts";

const ANSWER_LIMIT_MS = 110_000;

/** Forwards requests to access points. Each judges its caller for itself, and asks the manager as it would for any other. */
export class ForwardedRequests {
  private readonly calls = new WeakMap<Link<never>, PendingCalls<unknown>>();

  constructor(
    private readonly context: Context,
    private readonly accessPoints: AccessPoints,
  ) {}

  async ask<Sent extends ForwardedRequest>(
    name: string,
    principal: Principal,
    forwarded: Sent,
  ): Promise<ForwardedRequestAnswers[Sent["kind"]]> {
    const { link } = this.accessPoints.find(name) ?? {};
    if (!link) throw new UserError(trouble("access-point-away", `the access point ${name} is out of touch`));
    if (principal.uid !== undefined && !isLocal(link.peer)) {
      throw new UserError({
        code: "permission-denied",
        problem: `permission denied: an account of the manager's machine is nobody at the access point ${name}`,
        cure: "use a token from `kuntur token create --user`, or sign in with one in KUNTUR_TOKEN",
      });
    }
    const calls = getOrAdd(this.calls, link, () => new PendingCalls<unknown>(this.context.clock));
    const silence = trouble("no-answer", `the access point ${name} does not answer`);
    const answer = await calls.call(
      (id) => link.send({ kind: "forwarded", id, principal, forwarded }),
      ANSWER_LIMIT_MS,
      silence,
    );
    return answer as ForwardedRequestAnswers[Sent["kind"]];
  }

  answered(link: Link<never>, reply: Extract<FromAccessPoint, { kind: "forwardedDone" }>): void {
    this.calls.get(link)?.settle(reply);
  }

  linkLost(link: Link<never>): void {
    this.calls.get(link)?.failAll(trouble("no-answer", "the link to the access point broke before it had answered"));
  }
}

/** After `no-answer`, the request may have been carried out. */
function trouble(code: "access-point-away" | "no-answer", problem: string): UserError["complaint"] {
  return { code, problem, cure: "try again; send a submission with the same Idempotency-Key" };
}
