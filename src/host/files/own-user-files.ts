import type { Duplex } from "node:stream";
import { type Hold, HoldCode, type RunId } from "../../core/queue/outcome.ts";
import { appendLog } from "./append-log.ts";
import { CheckpointStore } from "./checkpoint-store.ts";
import { type Conversation, converse } from "./conversation.ts";
import { Plan } from "./plan.ts";
import { holdForAd, Problems } from "./problems.ts";
import { publish } from "./publish.ts";
import { receiveOutputs } from "./receive-outputs.ts";
import { sendInputs, sendWanted } from "./send-inputs.ts";
import { removeStaged } from "./staging.ts";
import { receiveStreams } from "./stream-copies.ts";
import { removeTree } from "./trees.ts";
import type { LogAppend, LogResult, RunFiles, UserFiles } from "./user-files.ts";
import { BrokenChannel } from "./wire.ts";

/** The access point's side, with the rights of this process. */
export class OwnUserFiles implements UserFiles {
  /** The latest piece of work on each run's staging. */
  private readonly turns = new Map<RunId, { readonly over: Promise<unknown>; readonly uploader?: Conversation }>();
  private readonly channels = new Map<Duplex, RunFiles>();

  serve(files: RunFiles, channel: Duplex): Promise<void> {
    this.channels.set(channel, files);
    return converse(channel, async (peer) => {
      const request = await peer.hear();
      const isInput = request.kind === "fetch" || request.kind === "want";
      const code = isInput ? HoldCode.transferInputError : HoldCode.transferOutputError;
      const hold = await withPlan(files, code, (plan) => {
        switch (request.kind) {
          case "fetch":
            return beginRun(peer, files, plan, request.cacheBytes);
          case "want":
            return sendWanted(peer, plan, request.names);
          case "checkpoint":
            return this.inTurn(files.run, () => receiveCheckpoint(peer, files, plan), peer);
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

  removeCheckpoints(spool: string): Promise<void> {
    return removeTree(spool);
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

async function beginRun(
  peer: Conversation,
  files: RunFiles,
  plan: Plan,
  cacheBytes: number,
): Promise<Hold | undefined> {
  const checkpoint = files.spool && (await new CheckpointStore(files.spool, plan.identity, files.run).claim());
  return typeof checkpoint === "object" ? checkpoint : sendInputs(peer, plan, { cacheBytes, checkpoint });
}

async function receiveCheckpoint(peer: Conversation, { spool, run }: RunFiles, plan: Plan): Promise<Hold | undefined> {
  if (spool !== undefined) return new CheckpointStore(spool, plan.identity, run).receive(peer);
  const reason = "The job made a checkpoint, but its ad no longer asks for any. To fix: release it.";
  return { code: HoldCode.transferOutputError, subcode: 0, reason };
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
