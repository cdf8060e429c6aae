import type { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import type { Log } from "../../base/log.ts";
import type { Hold, RunId } from "../../core/queue/outcome.ts";
import { converse } from "../../transfer/conversation.ts";
import type { Message } from "../../transfer/messages.ts";
import { CREDENTIALS_FOLDER, checkName } from "../../transfer/problems.ts";
import { oneLine } from "./failures.ts";
import type { CredentialFiles, RunHeader } from "./run-record.ts";
import type { Transfers } from "./sandbox-link.ts";
import { filesOf } from "./scratch.ts";

const RETRY_SECONDS = 30;
const MAX_DELAY_MS = 2 ** 31 - 1;

type Delivered = Extract<Message, { kind: "credentials" }> & { readonly hold?: Hold };

/** Keeps the credentials in one run's scratch folder fresh, and takes them away at its end. */
export class CredentialKeeper {
  private readonly over = new AbortController();
  /** A file is replaced only when its source has changed, since the job may have its own use for it. */
  private readonly written = new Map<string, string>();
  private renewing: Promise<void> | undefined;
  private recheckSeconds: number | undefined = 0;

  constructor(
    private readonly run: RunId,
    private readonly header: RunHeader,
    private readonly names: CredentialFiles,
    private readonly services: { readonly transfers: Transfers; readonly log: Log },
  ) {}

  /** Gives a hold if one cannot be had. After an abort the result means nothing. */
  async fetch(signal: AbortSignal): Promise<Hold | undefined> {
    const { run, header, names } = this;
    const attempt = (channel: Duplex): Promise<Delivered> =>
      converse(channel, async (peer) => ({
        ...(await peer.expect("credentials")),
        hold: (await peer.expect("done")).hold,
      }));
    const transfer = { run, header, purpose: "credentials", lastTry: signal, breakOff: signal, attempt } as const;
    const delivered = await this.services.transfers.perform(transfer);
    if (!delivered) return undefined;
    const offered = [
      [names.proxy, delivered.proxy],
      [names.bearerToken, delivered.bearerToken],
      ...delivered.tokens.map(([name, text]) => [`${CREDENTIALS_FOLDER}/${name}`, text]),
    ];
    for (const [name, text] of offered) {
      if (name === undefined || text === undefined || this.written.get(name) === text) continue;
      checkName(name);
      await filesOf(header.scratch).replaceSecret(header.scratch.path, name, text);
      this.written.set(name, text);
    }
    this.recheckSeconds = delivered.recheckSeconds;
    return delivered.hold;
  }

  /** Trouble never ends the job, which keeps what it has. */
  keepFresh(): void {
    this.renewing ??= this.renew();
  }

  stop(): void {
    this.over.abort();
  }

  /** A sandbox may be kept for days after its run. */
  async remove(): Promise<void> {
    const { scratch } = this.header;
    this.stop();
    await this.renewing;
    for (const name of [CREDENTIALS_FOLDER, this.names.proxy]) {
      try {
        if (name !== undefined) await filesOf(scratch).replaceSecret(scratch.path, name, undefined);
      } catch (error) {
        this.services.log.warn({ run: this.run, problem: oneLine(error) }, "cannot remove a job's credentials");
      }
    }
  }

  private async renew(): Promise<void> {
    const { signal } = this.over;
    let lastProblem: string | undefined;
    while (this.recheckSeconds !== undefined) {
      await sleep(Math.min(MAX_DELAY_MS, 1000 * this.recheckSeconds), undefined, { signal, ref: false }).catch(
        () => {},
      );
      if (signal.aborted) return;
      this.recheckSeconds = Math.min(this.recheckSeconds || RETRY_SECONDS, RETRY_SECONDS);
      const problem = await this.fetch(signal).then((hold) => hold?.reason, oneLine);
      if (problem && problem !== lastProblem && !signal.aborted)
        this.services.log.warn({ run: this.run, problem }, "cannot renew a job's credentials");
      lastProblem = problem;
    }
  }
}
