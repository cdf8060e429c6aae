// A site's hooks that fetch work. Each slot with a keyword asks its hook for a job, and offers that to the manager, which
// starts it there or rejects it. As in HTCondor, a job's claim outlasts it until the slot's next fetch, and the evict hook
// hears when a claim ends. Unlike there, such a claim holds no resources. This file is loaded when a keyword is set.
import { isAbsolute } from "node:path";
import { type Cancel, type Clock, every } from "../../base/clock.ts";
import { getOrAdd } from "../../base/collections.ts";
import { messageOf, unlessMistaken } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import type { Ending, RunId } from "../../core/queue/outcome.ts";
import {
  type AdRecord,
  adWriter,
  ClassAd,
  type Environment,
  type Expr,
  evaluate,
  parseAds,
  toNumber,
} from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { ownAccount } from "../../os/pool-account.ts";
import { accountByName } from "../../os/system.ts";
import type { Agent, RunWatcher } from "../agent.ts";
import { type Probe, probeAccountOf, startProbe } from "../linux/probe.ts";
import { asSubmitted, isFetched } from "./launch-plan.ts";

type HookKind = "FETCH_WORK" | "REPLY_FETCH" | "EVICT_CLAIM";

const REVIEW_MS = 1000;
const DEFAULT_DELAY_SECONDS = 300;
/** A machine that can start no job must not use up the source's work at full speed. */
const FAILURE_PAUSE_MS = 5000;
const MAX_OUTPUT_CHARACTERS = 2 ** 20;
/** The hook that fetches has no limit, since it may wait for work. */
const ADVICE_TIMEOUT_MS = 30_000;

interface FetchedClaim {
  readonly slotId: number;
  readonly job: ClassAd;
  readonly slot: ClassAd;
}

class SlotState {
  /** From the hook's start until its job is accepted or rejected. */
  isFetching = false;
  failedAtMs = Number.NEGATIVE_INFINITY;
  completedAtMs = Number.NEGATIVE_INFINITY;
  /** Whether the fetch under way has led to a claim. */
  isAccepted = false;
  /** The claims whose jobs have exited. */
  readonly idle: FetchedClaim[] = [];
  readonly attributes: AdRecord = {};
}

interface Services {
  readonly agent: Agent;
  readonly clock: Clock;
  readonly env: Environment;
  readonly log: Log;
}

function hookOf(config: Config, keyword: string | undefined, kind: HookKind): string | undefined {
  const path = keyword && /^\w{1,200}$/.test(keyword) ? config.get(`${keyword}_HOOK_${kind}`) : undefined;
  return path === undefined || isAbsolute(path) ? path : undefined;
}

function keywordOf(config: Config, slotId: number | undefined): string | undefined {
  return config.get(`SLOT${slotId}_JOB_HOOK_KEYWORD`) ?? config.get("STARTD_JOB_HOOK_KEYWORD");
}

export class WorkFetcher implements RunWatcher {
  private readonly slots = new Map<number, SlotState>();
  private readonly claims = new Map<RunId, FetchedClaim>();
  private readonly fetches = new Set<Probe>();
  private readonly advice = new Set<Promise<unknown>>();
  private readonly cancelReviews: Cancel;
  private delay: Expr | undefined;
  private isStopped = false;

  constructor(
    private readonly services: Services,
    private config: Config,
  ) {
    this.configure(config);
    this.cancelReviews = every(services.clock, REVIEW_MS, () => this.review());
  }

  configure(config: Config): void {
    const { log } = this.services;
    for (const knob of config.names().filter((name) => /_HOOK_(?:FETCH_WORK|REPLY_FETCH|EVICT_CLAIM)$/i.test(name)))
      if (!isAbsolute(config.get(knob) ?? "/"))
        log.warn({ knob }, "a hook is not run, since its path is not a full one");
    this.delay = unlessMistaken(() => config.expr("FetchWorkDelay"));
    if (!this.delay && config.get("FetchWorkDelay"))
      log.warn({ seconds: DEFAULT_DELAY_SECONDS }, "FetchWorkDelay is no expression, so its default applies");
    this.config = config;
  }

  running(run: RunId, job: ClassAd, isNew: boolean): void {
    if (this.claims.has(run) || !isFetched(job)) return;
    const name = this.services.agent.occupants().find((occupant) => occupant.job === job)?.slotName;
    const slot = this.services.agent.slotAds().find((ad) => ad.string("Name") === name);
    if (!slot) return;
    const claim = { slotId: slot.number("SlotID") ?? 0, job: asSubmitted(job), slot };
    this.claims.set(run, claim);
    if (isNew) this.stateOf(claim.slotId).isAccepted = true;
  }

  ended(run: RunId, { kind }: Ending): void {
    const claim = this.claims.get(run);
    if (!claim) return;
    this.claims.delete(run);
    if (kind === "failed" || kind === "refused")
      this.stateOf(claim.slotId).failedAtMs = this.services.clock.monotonicMs();
    if (kind !== "exited" || this.isStopped) return this.advise("EVICT_CLAIM", [], claim);
    const slot = new ClassAd(claim.slot);
    slot.assign({ State: "Claimed", Activity: "Idle", EnteredCurrentActivity: this.services.env.nowSeconds() });
    this.stateOf(claim.slotId).idle.push({ ...claim, slot });
    this.services.clock.soon(() => this.review());
  }

  stop(): void {
    this.isStopped = true;
    this.cancelReviews();
    for (const probe of this.fetches) probe.kill();
    for (const state of this.slots.values()) this.evictIdle(state);
  }

  /** The agent's end would kill the hooks that still run. */
  async settled(): Promise<void> {
    while (this.advice.size > 0) await Promise.all(this.advice);
  }

  private stateOf(slotId: number): SlotState {
    return getOrAdd(this.slots, slotId, () => new SlotState());
  }

  private review(): void {
    const { agent, clock, env } = this.services;
    if (this.isStopped || !agent.takesWork) return;
    const occupants = agent.occupants();
    for (const current of agent.slotAds().filter((ad) => !ad.boolean("DynamicSlot"))) {
      const slotId = current.number("SlotID") ?? 0;
      const state = this.stateOf(slotId);
      if (state.isFetching || clock.monotonicMs() - state.failedAtMs < FAILURE_PAUSE_MS) continue;
      const keyword = keywordOf(this.config, slotId);
      const program = hookOf(this.config, keyword, "FETCH_WORK");
      const job = occupants.find(({ slotName }) => slotName === current.string("Name"))?.job;
      // Another job has taken the slot meanwhile, or the slot fetches no more.
      if (job || !program) this.evictIdle(state);
      if (!program || !keyword) continue;
      const slot = state.idle[0]?.slot ?? current;
      const seconds = (this.delay && toNumber(evaluate(this.delay, slot, job, env))) ?? DEFAULT_DELAY_SECONDS;
      this.show(state, { NextFetchWorkDelay: Number.isFinite(seconds) ? Math.trunc(seconds) : DEFAULT_DELAY_SECONDS });
      if (clock.monotonicMs() - state.completedAtMs < 1000 * Number(state.attributes.NextFetchWorkDelay)) continue;
      // A partitionable slot's own ad says what is free.
      void this.fetch(state, keyword, program, current.boolean("PartitionableSlot") ? current : slot);
    }
  }

  private async fetch(state: SlotState, keyword: string, program: string, slot: ClassAd): Promise<void> {
    const { clock, env, log } = this.services;
    state.isFetching = true;
    this.show(state, { LastFetchWorkSpawned: env.nowSeconds() });
    const output = await this.invoke(program, [], textOf(slot));
    state.completedAtMs = clock.monotonicMs();
    this.show(state, { LastFetchWorkCompleted: env.nowSeconds() });
    let job: ClassAd | undefined;
    try {
      const ads = parseAds(output, "long");
      if (ads.length > 0) job = ClassAd.fromRecord(Object.assign({}, ...ads.map((ad) => ad.toRecord())));
    } catch (error) {
      log.warn({ hook: program, problem: messageOf(error) }, "a hook printed something other than a job's ad");
    }
    if (job && !job.has("HookKeyword")) job.setValue("HookKeyword", keyword);
    // Claims that fall idle during the offer have a fetch of their own to come.
    const idle = state.idle.length;
    const isAccepted = job !== undefined && (await this.offer(state, keyword, job, slot));
    state.isFetching = false;
    if (!isAccepted) return this.evictIdle(state, idle);
    state.idle.splice(0, Math.min(1, idle));
    this.review();
  }

  private async offer(state: SlotState, keyword: string, job: ClassAd, slot: ClassAd): Promise<boolean> {
    const { agent, log } = this.services;
    const own = ownAccount();
    const user = job.string("Owner") || own.name;
    state.isAccepted = false;
    const reason =
      faultIn(job, own.uid === 0) ??
      (await agent.offerJob({
        slotId: slot.number("SlotID") ?? 0,
        job: job.toRecord(),
        account: own.uid === 0 ? user : own.name,
        user,
      }));
    // What counts is whether it has started, since the answer can be lost, and the agent has the last word.
    const { isAccepted } = this.stateOf(slot.number("SlotID") ?? 0);
    if (!isAccepted)
      log.warn({ slot: slot.string("Name"), reason: reason || "the slot has changed" }, "rejected a fetched job");
    this.advise("REPLY_FETCH", [isAccepted ? "accept" : "reject"], { job, slot }, keyword);
    return isAccepted;
  }

  private evictIdle({ idle }: SlotState, count = idle.length): void {
    for (const claim of idle.splice(0, count)) this.advise("EVICT_CLAIM", [], claim);
  }

  private advise(
    kind: HookKind,
    args: readonly string[],
    { job, slot }: Pick<FetchedClaim, "job" | "slot">,
    keyword = keywordOf(this.config, slot.number("SlotID")),
  ): void {
    const program = hookOf(this.config, keyword, kind);
    if (!program) return;
    const done = this.invoke(program, args, `${textOf(job)}-----\n${textOf(slot)}`, ADVICE_TIMEOUT_MS);
    this.advice.add(done);
    void done.then(() => this.advice.delete(done));
  }

  /** Gives what the hook printed, or nothing if it had to be killed. Its exit status is ignored. */
  private invoke(executable: string, args: readonly string[], input: string, limitMs?: number): Promise<string> {
    const { clock, log } = this.services;
    return new Promise((resolve) => {
      let output = "";
      const end = (problem: string | undefined, errors = ""): void => {
        probe.kill();
        cancel?.();
        this.fetches.delete(probe);
        if (problem || errors)
          log[problem ? "warn" : "info"]({ hook: executable, problem, errors }, "a hook has ended");
        resolve(problem ? "" : output);
      };
      const probe = startProbe(
        { executable, args, input },
        {
          output(text) {
            output += text;
            if (output.length > MAX_OUTPUT_CHARACTERS) end("it printed more than 1 MiB");
          },
          ended: ({ status, failure, errors }) => end(status === undefined ? `it ${failure}` : undefined, errors),
        },
        probeAccountOf(this.config),
      );
      const cancel = limitMs === undefined ? undefined : clock.after(limitMs, () => end("it took too long"));
      if (limitMs === undefined) this.fetches.add(probe);
    });
  }

  private show(state: SlotState, attributes: AdRecord): void {
    if (Object.entries(attributes).every(([name, value]) => state.attributes[name] === value)) return;
    Object.assign(state.attributes, attributes);
    this.services.agent.publish("fetch work", (offered) => this.slots.get(offered.number("SlotID") ?? 0)?.attributes);
  }
}

function textOf(ad: ClassAd): string {
  return `${adWriter("long").ad(ad).trimEnd()}\n`;
}

function faultIn(job: ClassAd, isRoot: boolean): string | undefined {
  if (!job.string("Cmd")) return "it has no Cmd";
  if (!isRoot) return undefined;
  const owner = job.string("Owner");
  const account = owner ? accountByName(owner) : undefined;
  if (!account) return owner ? `the machine has no account ${owner}` : "it has no Owner";
  return account.uid === 0 || account.gid === 0 ? "a fetched job does not run as root or in its group" : undefined;
}
