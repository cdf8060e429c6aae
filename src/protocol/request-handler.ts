import type { Level } from "./authorization.ts";
import type { AnswerTo, Request } from "./requests.ts";

/** Whatever takes requests: a connection to a daemon, or the daemon itself. */
export interface Calls<R extends Request> {
  /** Waits out a restart. A refusal is thrown as a `UserError`. */
  call<Sent extends R>(request: Sent): Promise<AnswerTo<Sent>>;
}

/** A daemon's requests for one caller, under the same validation, authorization and turns as for any caller. */
export interface RequestHandler<R extends Request> extends Calls<R> {
  /** What its limits are counted under. */
  readonly name: string;
  readonly account: string;
  readonly isAnonymous: boolean;
  readonly isSuperUser: boolean;
  /** Throws unless the caller has the level. Each request is checked anyway; this is for refusing early. */
  require(level: Level): void;
}
