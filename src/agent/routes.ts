import type { Clock } from "../base/clock.ts";
import { getOrAdd } from "../base/maps.ts";
import type { FromAgent, Route, ToAgent } from "../protocol/agent-messages.ts";
import { MANAGER_AWAY } from "../protocol/greeting.ts";
import { PendingCalls } from "../protocol/pending-calls.ts";

const ANSWER_LIMIT_MS = 30_000;

/** The ways to the access points, which the manager is asked for once on each link. */
export class Routes {
  /** Absent while there is no link. */
  private send: ((message: FromAgent) => void) | undefined;
  private readonly known = new Map<string, Promise<Route>>();
  private readonly calls: PendingCalls<Route>;

  constructor(clock: Clock) {
    this.calls = new PendingCalls(clock);
  }

  /** Gives the route to `use`. After any failure the manager is asked anew, since the access point may have moved. */
  async take<Result>(accessPoint: string, use: (route: Route) => Promise<Result>): Promise<Result> {
    const route = getOrAdd(this.known, accessPoint, () => this.ask(accessPoint));
    try {
      return await use(await route);
    } catch (error) {
      if (this.known.get(accessPoint) === route) this.known.delete(accessPoint);
      throw error;
    }
  }

  linked(send: (message: FromAgent) => void): void {
    this.send = send;
  }

  unlinked(): void {
    this.send = undefined;
    this.known.clear();
    this.calls.failAll({ code: MANAGER_AWAY, problem: "the link to the manager was lost" });
  }

  answered(message: Extract<ToAgent, { kind: "route" }>): void {
    this.calls.settle(message);
  }

  private async ask(accessPoint: string): Promise<Route> {
    const { send } = this;
    if (!send) throw new Error("there is no link to the manager");
    const away = { code: "access-point-away", problem: `the manager has no link to the access point ${accessPoint}` };
    return this.calls.call((id) => send({ kind: "locate", id, accessPoint }), ANSWER_LIMIT_MS, away);
  }
}
