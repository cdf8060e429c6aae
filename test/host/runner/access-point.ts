import { once } from "node:events";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import type { Duplex } from "node:stream";
import { onTestFinished } from "vitest";
import type { RunId } from "../../../src/core/queue/outcome.ts";
import { forAccount } from "../../../src/host/files/for-account.ts";
import { type Machine, OWNER } from "./machine.ts";

/** Serves the machine's runs from its home folder, over real sockets. */
export class AccessPoint {
  isUp = true;
  refusals = 0;
  private readonly files = forAccount(OWNER).user;
  private dials = 0;

  constructor(private readonly machine: Machine) {
    machine.dial = (_, run) => this.accept(run);
  }

  publish(run: RunId) {
    return this.files.publish(this.filesOf(run));
  }

  private filesOf(run: RunId) {
    return { run, job: this.machine.jobs.get(run)?.toRecord() ?? {} };
  }

  private async accept(run: RunId): Promise<Duplex> {
    if (!this.isUp) throw new Error(`restarting (${++this.refusals})`);
    const path = join(this.machine.root, `socket${++this.dials}`);
    const server = createServer({ allowHalfOpen: true }).listen(path);
    const client = connect({ path, allowHalfOpen: true }).on("error", () => {});
    const [channel] = await once(server, "connection");
    server.close();
    onTestFinished(() => void channel.destroy());
    this.files.serve(this.filesOf(run), channel).catch(() => {});
    return client;
  }
}
