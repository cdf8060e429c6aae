import { getOrAdd, Turns } from "../../base/collections.ts";
import type { RunId } from "../../core/queue/outcome.ts";
import type { Delivery, DeliveryOrder } from "../../protocol/agent-messages.ts";
import { Plan } from "../../transfer/plan.ts";
import type { Inputs, OutputScope } from "../../transfer/sandbox-files.ts";
import { oneLine } from "./failures.ts";
import { type KeptSandbox, type KeptSandboxes } from "./kept-sandboxes.ts";
import { credentialKeeperOf, type LinkServices, SandboxLink } from "./sandbox-link.ts";

/** A release of a whole sweep must not open a connection for each job at once. */
const AT_ONCE = 8;
const GONE = "the machine no longer has the files";

/** Stages the files of kept sandboxes at their access points, on the manager's orders. */
export class KeptDeliveries {
  private readonly turns = new Turns(AT_ONCE);
  /** The manager repeats its orders on each new link. */
  private readonly underWay = new Map<RunId, { readonly id: string; readonly link: SandboxLink }>();
  private readonly results = new Map<string, Promise<Delivery>>();

  constructor(
    private readonly kept: KeptSandboxes,
    private readonly services: LinkServices,
  ) {}

  deliver(order: DeliveryOrder): Promise<Delivery> {
    return getOrAdd(this.results, order.id, () =>
      this.stage(order)
        .catch((error: unknown): Delivery => ({ kind: "failed", reason: oneLine(error) }))
        .finally(() => {
          this.results.delete(order.id);
          if (this.underWay.get(order.run)?.id === order.id) this.underWay.delete(order.run);
        }),
    );
  }

  callOff(run: RunId): void {
    this.underWay.get(run)?.link.callOff();
  }

  close(): void {
    for (const run of this.underWay.keys()) this.callOff(run);
  }

  private async stage(order: DeliveryOrder): Promise<Delivery> {
    const { id, run, names } = order;
    const kept = this.kept.find(run);
    const scope: OutputScope | undefined = names
      ? { kind: "named", names }
      : kept?.exit && { kind: "everything", exit: kept.exit };
    if (!kept || !scope) return { kind: "failed", reason: GONE };
    const inputs = names ? { ...kept.inputs, uploads: false } : asEdited(kept, order);
    if (inputs.uploads && !kept.urls) return { kind: "failed", reason: "the job now sends its output to a URL" };
    const link = new SandboxLink(run, kept.header, this.services, () => {});
    link.urls = kept.urls;
    this.callOff(run);
    this.underWay.set(run, { id, link });
    const staged = await this.turns.take(kept.header.user ?? "", async () => {
      // The credentials were taken away at the run's end. If they cannot be had, the upload says what it lacks.
      const keeper = inputs.uploads ? await credentialKeeperOf(run, kept.header, this.services) : undefined;
      try {
        await keeper?.fetch(link.calledOff);
        keeper?.keepFresh();
        return await link.stageOutputs(inputs, scope);
      } finally {
        await keeper?.remove();
      }
    });
    // If it was removed meanwhile to make room, some files may have been missed.
    if (this.kept.find(run)?.header !== kept.header) return { kind: "failed", reason: GONE };
    if (!staged) return { kind: "failed", reason: "the transfer was called off" };
    const { receipt, hold, lacksOutput, leftBehind } = staged;
    if (leftBehind) this.kept.noteFolders(run, leftBehind);
    return { kind: "staged", receipt, hold, lacksOutput, leftovers: this.services.leftoversOf(inputs, staged) };
  }
}

/** While the job was held, its owner may have mended the list of outputs or where they go. */
function asEdited({ run, inputs }: KeptSandbox, { job, slot }: DeliveryOrder): Inputs {
  const plan = new Plan({ run, job, slot });
  const routing = plan.urlRouting();
  const snapshot = { ...inputs.snapshot, outputs: plan.listedOutputs(), routing };
  return { ...inputs, uploads: routing !== undefined, snapshot };
}
