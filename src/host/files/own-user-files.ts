import type { Duplex } from "node:stream";
import { type Hold, HoldCode, type RunId } from "../../core/queue/outcome.ts";
import { appendLog } from "./append-log.ts";
import { BrokenChannel, type Conversation, converse } from "./conversation.ts";
import { Plan } from "./plan.ts";
import { holdForAd, Problems } from "./problems.ts";
import { publish } from "./publish.ts";
import { receiveOutputs } from "./receive-outputs.ts";
import { sendInputs } from "./send-inputs.ts";
import { removeStaged } from "./staging.ts";
import { receiveStreams } from "./stream-copies.ts";
import type { LogAppend, LogResult, RunFiles, UserFiles } from "./user-files.ts";

/** The access point's side, with the rights of this process. */
export class OwnUserFiles implements UserFiles {
  /** The latest piece of work on each run's staging. */
  private readonly turns = new Map<RunId, { readonly over: Promise<unknown>; readonly uploader?: Conversation }>();
  private readonly channels = new Map<Duplex, RunFiles>();

  serve(files: RunFiles, channel: Duplex): Promise<void> {
    this.channels.set(channel, files);
    return converse(channel, async (peer) => {
      const request = await peer.hear();
      const code = request.kind === "fetch" ? HoldCode.transferInputError : HoldCode.transferOutputError;
      const hold = await withPlan(files, code, (plan) => {
        switch (request.kind) {
          case "fetch":
            return sendInputs(peer, plan);
          case "follow":
            return receiveStreams(peer, plan);
          case "upload":
            return this.inTurn(files.run, () => receiveOutputs(peer, files.run, plan, request.resumes), peer);
          default:
            throw new BrokenChannel(`unexpected ${request.kind}`);
        }
      });
      await peer.conclude(hold);
    }).finally(() => this.channels.delete(channel));
  }

  publish(files: RunFiles): Promise<Hold | undefined> {
    const id = files.job.GlobalJobId;
    this.cutOff(({ run, job }) => run === files.run || (id !== undefined && job.GlobalJobId === id));
    return this.inTurn(files.run, () =>
      withPlan(files, HoldCode.transferOutputError, (plan) => publish(files.run, plan)),
    );
  }

  async discard(files: RunFiles): Promise<void> {
    this.cutOff(({ run }) => run === files.run);
    await this.inTurn(files.run, () =>
      withPlan(files, HoldCode.transferOutputError, async (plan) => {
        const problems = new Problems("writeOutput");
        for (const output of plan.outputs()) {
          await problems.attempt(output.destination, () => removeStaged(files.run, plan, output));
        }
        return problems.first;
      }),
    );
  }

  appendLog(append: LogAppend): Promise<LogResult> {
    return appendLog(append);
  }

  /** An agent that was let in and then fell silent may wake at any time, and stage what nobody would clear away. */
  private cutOff(isOver: (files: RunFiles) => boolean): void {
    for (const [channel, files] of this.channels) if (isOver(files)) channel.destroy();
  }

  /** An upload that is still going when more is asked of its run has been given up by its agent, so it is cut off. */
  private async inTurn<Result>(run: RunId, work: () => Promise<Result>, uploader?: Conversation): Promise<Result> {
    const previous = this.turns.get(run);
    previous?.uploader?.hangUp("the run has moved on");
    const result = previous ? previous.over.then(work) : work();
    const turn = { over: result.catch(() => {}), uploader };
    this.turns.set(run, turn);
    try {
      return await result;
    } finally {
      if (this.turns.get(run) === turn) this.turns.delete(run);
    }
  }
}

async function withPlan(
  files: RunFiles,
  code: number,
  use: (plan: Plan) => Promise<Hold | undefined>,
): Promise<Hold | undefined> {
  try {
    return await use(new Plan(files));
  } catch (error) {
    return holdForAd(code, error);
  }
}
