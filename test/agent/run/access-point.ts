import { once } from "node:events";
import { connect, createServer, type Socket } from "node:net";
import { join } from "node:path";
import type { Duplex } from "node:stream";
import { onTestFinished } from "vitest";
import type { RunId } from "../../../src/core/queue/outcome.ts";
import { checkpointSpool } from "../../../src/transfer/checkpoint-store.ts";
import { forAccount } from "../../../src/transfer/for-account.ts";
import { type Machine, OWNER } from "./machine.ts";

/** Serves the machine's runs from its home folder, over real sockets. */
export class AccessPoint {
  isUp = true;
  refusals = 0;
  private readonly files = forAccount(OWNER).user;
  private readonly channels: Socket[] = [];
  private dials = 0;

  constructor(private readonly machine: Machine) {
    machine.dial = (_, run) => this.accept(run);
  }

  get bytesSent(): number {
    return this.channels.reduce((sum, channel) => sum + channel.bytesWritten, 0);
  }

  publish(run: RunId) {
    return this.files.publish(this.filesOf(run));
  }

  private filesOf(run: RunId) {
    const job = this.machine.jobs.get(run);
    const cluster = job?.number("ClusterId");
    const spool = checkpointSpool(join(this.machine.root, "spool"), () => OWNER);
    spool.admit(OWNER.name);
    const place = cluster === undefined ? undefined : spool.placeOf({ owner: OWNER.name, cluster, proc: 0 });
    return { run, job: job?.toRecord() ?? {}, spool: place };
  }

  private async accept(run: RunId): Promise<Duplex> {
    if (!this.isUp) throw new Error(`restarting (${++this.refusals})`);
    const path = join(this.machine.root, `socket${++this.dials}`);
    const server = createServer({ allowHalfOpen: true }).listen(path);
    const client = connect({ path, allowHalfOpen: true }).on("error", () => {});
    const [channel] = await once(server, "connection");
    server.close();
    this.channels.push(channel);
    onTestFinished(() => void channel.destroy());
    this.files.serve(this.filesOf(run), channel).catch(() => {});
    return client;
  }
}
