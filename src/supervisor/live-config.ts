import { describeComplaint, messageOf } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { getOrAdd } from "../base/maps.ts";
import type { Config } from "../languages/config/index.ts";
import { type Overrides, overrideKeyOf } from "../languages/config/overrides.ts";
import { Authorization, type Level } from "../protocol/authorization.ts";
import type { Principal } from "../protocol/principal.ts";
import type { RoleAnswer } from "../protocol/role-messages.ts";
import type { ConfigQuery, DaemonAnswer, KnobEdit } from "../protocol/supervisor-messages.ts";
import { changedKnobs, checkValue, needsRestart } from "./config-changes.ts";
import { answerQuery } from "./config-query.ts";
import { checkEdit, requireSettable } from "./knob-edits.ts";
import { daemonsOf, type Role } from "./roles.ts";

export interface Identity {
  readonly subsystem: string;
  readonly localName?: string;
}

export interface LiveConfigOptions {
  readonly role: Role | "supervisor";
  /** Reads the files afresh. */
  load(runtime: Overrides): Config;
  /** Keeps a `-set` or an `-unset` for the daemon with this view. */
  persist(view: Config, knob: string, value: string | undefined): void;
}

/** A configuration as each of a role's daemons sees it. */
class Views {
  private readonly byKey = new Map<string, Config>();

  /** All are read now, so that a file that changes later does not show in some of them. */
  constructor(
    readonly main: Config,
    role: LiveConfigOptions["role"],
  ) {
    this.byKey.set(overrideKeyOf(main.settings), main);
    for (const daemon of daemonsOf(main)) if (daemon.role === role) this.of(daemon);
  }

  get all(): Config[] {
    return [...this.byKey.values()];
  }

  of(identity: Identity): Config {
    const read = (): Config => this.main.forSubsystem(identity.subsystem, identity.localName);
    return getOrAdd(this.byKey, overrideKeyOf(identity), read);
  }
}

/** The configuration that a process runs with: what `condor_reconfig` replaces and `condor_config_val` asks about. */
export class LiveConfig {
  private views: Views;
  private atStart: Views;
  /** The values of `-rset`, which the next reload takes up. */
  private runtime: Overrides = [];

  constructor(
    private readonly options: LiveConfigOptions,
    private readonly log: Log,
  ) {
    this.views = this.load([]);
    this.atStart = this.views;
  }

  get current(): Config {
    return this.views.main;
  }

  viewOf(identity: Identity): Config {
    return this.views.main.forSubsystem(identity.subsystem, identity.localName);
  }

  logWarnings(): string[] {
    const warnings = this.current.warnings.map(describeComplaint);
    for (const warning of warnings) this.log.warn({ warning }, "the configuration has a warning");
    return warnings;
  }

  /** If reading fails or `apply` throws, the last good settings stay. */
  reload(apply: (next: Config) => void): RoleAnswer {
    const { role } = this.options;
    try {
      const next = this.load(this.runtime);
      for (const view of next.all)
        for (const knob of changedKnobs(this.views.of(view.settings), view)) checkValue(view, knob, role);
      apply(next.main);
      this.views = next;
    } catch (error) {
      this.log.error({ problem: messageOf(error) }, "the configuration has an error, so the last good settings stay");
      throw error;
    }
    const awaitingRestart = this.views.all
      .flatMap((view) => changedKnobs(this.atStart.of(view.settings), view))
      .filter((knob) => needsRestart(knob, role));
    this.log.info({ awaitingRestart }, "reconfigured");
    return { notes: this.logWarnings().map((warning) => `WARNING: ${warning}`), awaitingRestart };
  }

  /** Does to the configuration what a restart of the process would. */
  startAfresh(apply: (next: Config) => void): void {
    this.runtime = [];
    this.reload(apply);
    this.atStart = this.views;
  }

  authorize(caller: Principal | undefined, identity: Identity, level: Level): void {
    if (!caller) return;
    new Authorization(this.views.of(identity), identity.subsystem).require(caller, level);
  }

  read(caller: Principal | undefined, identity: Identity, query: ConfigQuery): DaemonAnswer {
    this.authorize(caller, identity, "READ");
    return answerQuery(this.views.of(identity), query);
  }

  edit(caller: Principal | undefined, identity: Identity, edit: KnobEdit): DaemonAnswer {
    const { knob, value, lasting } = edit;
    const view = this.views.of(identity);
    checkEdit(edit);
    requireSettable(view, edit, (level) => this.authorize(caller, identity, level));
    const daemon = overrideKeyOf(identity);
    const others = this.runtime.filter((set) => set.daemon !== daemon || set.knob.toLowerCase() !== knob.toLowerCase());
    const runtime = value === undefined ? others : [...others, { daemon, knob, value }];
    const notes = value === undefined ? [] : this.tryOut(runtime, identity, knob);
    if (lasting === "persistent") this.options.persist(view, knob, value);
    else this.runtime = runtime;
    return { notes };
  }

  /** A bad value is refused now, since a persistent one would keep the daemon from starting. */
  private tryOut(runtime: Overrides, identity: Identity, knob: string): string[] {
    const trial = this.load(runtime).of(identity);
    trial.get(knob);
    checkValue(trial, knob, this.options.role);
    const winner = trial.settings.find(knob);
    if (!winner || winner.name.toLowerCase() === knob.toLowerCase()) return [];
    return [`WARNING: ${winner.name} is set too, and takes precedence over ${knob}`];
  }

  private load(runtime: Overrides): Views {
    return new Views(this.options.load(runtime), this.options.role);
  }
}
