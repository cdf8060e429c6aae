import { type Hold, HoldCode } from "../core/queue/outcome.ts";

const CODES = { input: HoldCode.maxTransferInputSizeExceeded, output: HoldCode.maxTransferOutputSizeExceeded };

/** How much a job may transfer in one direction. A negative amount is no limit. */
export class Quota {
  private spentBytes = 0;

  constructor(
    private readonly direction: "input" | "output",
    private readonly mostMiB: number,
  ) {}

  /** Gives a hold, and spends nothing, if the file does not fit. */
  spend(path: string, bytes: number): Hold | undefined {
    const { direction, mostMiB } = this;
    if (mostMiB < 0 || this.spentBytes + bytes <= mostMiB * 2 ** 20) {
      this.spentBytes += bytes;
      return undefined;
    }
    const problem = `With ${path}, the job's ${direction} exceeds the limit of ${mostMiB} MiB`;
    const reason = `${problem}. To fix: transfer less, or raise max_transfer_${direction}_mb.`;
    return { code: CODES[direction], subcode: 0, reason };
  }
}
