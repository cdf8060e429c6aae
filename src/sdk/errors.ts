import type { JobStatus } from "./records.ts";

/** What the pool refused, or why it could not be asked. The message has both the problem and the cure. */
export class KunturError extends Error {
  override readonly name: string = "KunturError";
  /** A stable name in kebab case, such as `no-such-job`. */
  readonly code: string;
  readonly problem: string;
  readonly cure: string | undefined;
  /** The HTTP status, if the pool answered. */
  readonly status: number | undefined;

  constructor(details: { code: string; problem: string; cure?: string; status?: number; cause?: unknown }) {
    const { code, problem, cure, status, cause } = details;
    super(cure ? `${problem}\n  To fix: ${cure}` : problem, cause === undefined ? {} : { cause });
    this.code = code;
    this.problem = problem;
    this.cure = cure;
    this.status = status;
  }
}

/** A job that was waited for is held, and will not go on without help. It stays in the queue. */
export class JobHeldError extends KunturError {
  override readonly name: string = "JobHeldError";

  constructor(readonly job: JobStatus) {
    super({
      code: "job-held",
      problem: `job ${job.id} is held: ${job.hold?.reason ?? "no reason was given"}`,
      cure: "fix that and release the job, or remove it",
    });
  }
}
