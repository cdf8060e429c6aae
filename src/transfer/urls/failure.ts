import { type Hold, HoldCode } from "../../core/queue/outcome.ts";
import { type Direction, withoutSecrets } from "./url.ts";

const MAX_PROBLEM = 1000;

export interface UrlProblem {
  readonly problem: string;
  /** An HTTP status, an errno, or how a plug-in ended. */
  readonly subcode: number;
  readonly cure?: string;
}

export class UrlFailure extends Error {
  constructor(
    readonly details: UrlProblem,
    /** Set if another try may succeed: how long the server asks to be left alone, or 0. */
    readonly retryAfterMs?: number,
  ) {
    super(details.problem);
  }
}

export function holdForUrl(direction: Direction, url: string, { problem, subcode, cure }: UrlProblem): Hold {
  const [code, what] =
    direction === "download"
      ? [HoldCode.transferInputError, "input files failure at execution point: fetching"]
      : [HoldCode.transferOutputError, "output files failure at execution point: sending to"];
  const cause = withoutSecrets(problem, url).replace(/\s+/g, " ").trim().replace(/\.$/, "").slice(0, MAX_PROBLEM);
  const advice = cure ?? "check the URL and its server, and release the job";
  return { code, subcode, reason: `Transfer ${what} ${withoutSecrets(url)}: ${cause}. To fix: ${advice}.` };
}
