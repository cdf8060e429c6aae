import { AccessPoint } from "../../access/access-point.ts";
import { secondsOf } from "../../base/clock.ts";
import { invariant, UserError } from "../../base/errors.ts";
import { type Log, silentLog } from "../../base/log.ts";
import { machineNameOf } from "../../core/slots/advertise.ts";
import { ClassAd, type Environment } from "../../languages/classad/index.ts";
import { Manager } from "../../manager/manager.ts";
import { exchange, greet, type Link, PROTOCOL_VERSION } from "../../protocol/link.ts";
import type { AnswerTo, PoolRequest, QueueRequest, Request } from "../../protocol/requests.ts";
import type { Store } from "../../store/store.ts";
import type { UserFiles } from "../../transfer/user-files.ts";
import { Random } from "../random.ts";
import { DirectLink } from "./direct-link.ts";
import { Host, NEVER_MS } from "./host.ts";
import type { Ledger } from "./ledger.ts";
import { Processes } from "./processes.ts";
import type { MachineKind, Scenario, Variant } from "./scenario.ts";
import { ADMINISTRATOR, SiteConfig } from "./site-config.ts";
import type { Tally } from "./tally.ts";
import type { Timeline } from "./timeline.ts";

export const CENTRE = "centre.pool";
const DAEMON = { account: "condor", uid: 100 };
const USER_UID = 1000;

const NO_STORE: Store = {
  scan: async () => {},
  page: async () => [],
  commit: async () => {},
  history: async () => [],
  outcomes: async () => [],
  countHistory: async () => [],
  pastClusters: async () => [],
  dropHistory: async () => true,
  markAsRuns: async () => {},
  close: async () => {},
};

const NO_FILES: UserFiles = {
  serve: async () => {},
  publish: async () => undefined,
  discard: async () => {},
  removeCheckpoints: async () => {},
  appendLog: async () => ({ kind: "written", cursor: { inode: "", offset: 0 } }),
};

/** The real manager, access point and agents with nothing between them: no latency, no disk and no faults. */
export class FastPool {
  /** By the names that the scenario gives them, each with the name that it has in the pool. */
  readonly hosts = new Map<string, { readonly host: Host; readonly name: string }>();
  private readonly env: Environment;
  private readonly log: Log;
  private manager: Manager | undefined;
  private accessPoint: AccessPoint | undefined;
  /** By account, a link as it will be once the last call on it has been answered. */
  private readonly lines = new Map<string, Promise<Link<unknown>>>();

  constructor(
    private readonly scenario: Scenario,
    private readonly variant: Variant,
    private readonly timeline: Timeline,
  ) {
    const random = new Random(scenario.seed);
    this.env = { nowSeconds: () => secondsOf(timeline.nowMs()), random: () => random.next() };
    this.log = { ...silentLog, error: (fields, message) => timeline.fail(new Error(message, { cause: fields })) };
  }

  async startCentre(): Promise<void> {
    const { timeline: clock, env, log, scenario } = this;
    const site = new SiteConfig(scenario, this.variant);
    const shared = { clock, log, isOwnAccount: ({ uid }: { uid: number }): boolean => uid === DAEMON.uid };
    const timing = { tickMs: 1000 * scenario.tickSeconds, pingMs: NEVER_MS, readingsMs: NEVER_MS, silenceMs: NEVER_MS };
    const failed = (error: unknown): void => clock.fail(error);
    this.manager = await site.use(CENTRE, "COLLECTOR", (config) =>
      clock.outcomeOf(Manager.start({ ...shared, config, env, timing, failed, store: NO_STORE })),
    );
    const dial = async (): Promise<DirectLink> => this.dialManager(DAEMON);
    this.accessPoint = await site.use(
      CENTRE,
      "SCHEDD",
      (config) => new AccessPoint({ ...shared, config, dial, rootMaySubmit: false, filesOf: () => NO_FILES }),
    );
  }

  async startMachines(kind: MachineKind, ledger: Ledger, tally: Tally): Promise<void> {
    const { timeline, env, log, scenario } = this;
    const site = new SiteConfig(scenario, this.variant, kind);
    const texts = [site.text, ...scenario.arrivals.map(({ submit }) => submit.text)];
    const showsClock = texts.some((text) => /Clock(Min|Day)|use\s+policy/i.test(text));
    const shared = { timeline, env, log, showsClock, tickMs: 1000 * scenario.tickSeconds, freeDiskKiB: kind.diskKiB };
    for (const name of kind.hosts) {
      await site.use(name, "STARTD", (config) => {
        const limitsMemory = config.string("CGROUP_MEMORY_LIMIT_POLICY").toLowerCase() !== "none";
        const processes = new Processes(timeline, ledger, tally, { limitsMemory, tickMs: shared.tickMs });
        const host = new Host({ ...shared, config, processes, dial: () => this.dialManager(DAEMON) });
        this.hosts.set(name, { host, name: machineNameOf(config) });
      });
    }
  }

  /** Each call has a link of its own, so that calls made at one moment all land before the scheduler's next pass. */
  async askManager<Sent extends PoolRequest>(request: Sent): Promise<AnswerTo<Sent>> {
    return call(await greeted(this.dialManager({ account: ADMINISTRATOR, uid: USER_UID })), request);
  }

  /** An account's calls take turns on one link. */
  askQueue<Sent extends QueueRequest>(account: string, request: Sent): Promise<AnswerTo<Sent>> {
    const accept = (link: Link<unknown>): void => this.accessPoint?.accept(link, refuseTransfer);
    const line = this.lines.get(account) ?? greeted(DirectLink.dial(this.timeline, { account, uid: USER_UID }, accept));
    const answer = line.then((link) => call(link, request));
    const free = Promise.allSettled([answer]).then(() => line);
    this.lines.set(account, free);
    this.timeline.track(free);
    return answer;
  }

  async ads(type: string, projection: string[]): Promise<ClassAd[]> {
    const ads: ClassAd[] = [];
    let after: string | undefined;
    do {
      const page = await this.askManager({ kind: "queryAds", type, projection, after });
      for (const row of page.rows) ads.push(ClassAd.fromRecord(row));
      after = page.next;
    } while (after !== undefined);
    return ads;
  }

  private dialManager(caller: typeof DAEMON): DirectLink {
    const { manager } = this;
    invariant(manager, "the manager starts first");
    return DirectLink.dial(this.timeline, caller, (link) => manager.accept(link));
  }
}

async function greeted(link: Link<unknown>): Promise<Link<unknown>> {
  await greet(link, { protocol: PROTOCOL_VERSION, role: "client" });
  return link;
}

async function call<Sent extends Request>(link: Link<unknown>, request: Sent): Promise<AnswerTo<Sent>> {
  const { answer, complaint } = await exchange(link, { id: 1, request });
  if (complaint) throw new UserError(complaint);
  return answer as AnswerTo<Sent>;
}

function refuseTransfer(): never {
  throw new Error("simulated jobs have no files");
}
