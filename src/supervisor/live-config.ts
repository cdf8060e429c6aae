import { getOrAdd } from "../base/collections.ts";
import { describeError, type ErrorInfo, messageOf, UserError } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { fitsPattern } from "../base/names.ts";
import type { Config } from "../languages/config/index.ts";
import { findKnob } from "../languages/config/knobs/lookup.ts";
import type { ListedKnob } from "../languages/config/knobs/table.ts";
import { describeFiles, dump, knobText, summary, valueText } from "../languages/config/listing.ts";
import { type Overrides, overrideKeyOf } from "../languages/config/overrides.ts";
import { faultIn, restrictsNothing, toleratedFaults, typeRead } from "../languages/config/restrictions.ts";
import { Authorization, type Level } from "../protocol/authorization.ts";
import type { Principal } from "../protocol/principal.ts";
import type { RoleAnswer } from "../protocol/role-messages.ts";
import type { ConfigQuery, DaemonAnswer, KnobEdit } from "../protocol/supervisor-messages.ts";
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
  onReload: () => void = () => {};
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
    const faults = this.views.all.flatMap((view) => toleratedFaults(view, this.current.settings.subsystem));
    const warnings = [...new Set([...this.current.warnings, ...faults].map(describeError))];
    for (const warning of warnings) this.log.warn({ warning }, "the configuration has a warning");
    return warnings;
  }

  /** If reading fails or `apply` throws, the last good settings stay. */
  reload(apply: (next: Config) => void): RoleAnswer {
    const { role } = this.options;
    try {
      const next = this.load(this.runtime);
      for (const view of next.all)
        for (const knob of changedKnobs(this.views.of(view.settings), view)) {
          const fault = faultFor(role, view, knob);
          if (fault && !restrictsNothing(view, knob)) throw new UserError(fault);
        }
      apply(next.main);
      this.views = next;
    } catch (error) {
      this.log.error({ problem: messageOf(error) }, "the configuration has an error, so the last good settings stay");
      throw error;
    }
    const awaitingRestart = this.views.all
      .flatMap((view) => changedKnobs(this.atStart.of(view.settings), view))
      .filter((knob) => knobOf(knob, role)?.restart);
    this.log.info({ awaitingRestart }, "reconfigured");
    this.onReload();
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
    const fault = faultFor(this.options.role, trial, knob);
    if (fault) throw new UserError(fault);
    const winner = trial.settings.find(knob);
    if (!winner || winner.name.toLowerCase() === knob.toLowerCase()) return [];
    return [`WARNING: ${winner.name} is set too, and takes precedence over ${knob}`];
  }

  private load(runtime: Overrides): Views {
    return new Views(this.options.load(runtime), this.options.role);
  }
}

type Reader = Role | "supervisor";

/** The knobs that either configuration defines, and whose values differ. */
function changedKnobs(before: Config, after: Config): string[] {
  const names = new Map([...before.names(), ...after.names()].map((name) => [name.toLowerCase(), name]));
  return [...names.values()].filter((name) => valueOrRaw(before, name) !== valueOrRaw(after, name));
}

/** What the role would stumble over in the value, which it may not read until much later. */
function faultFor(reader: Reader, config: Config, name: string): ErrorInfo | undefined {
  const isRead = findKnob(name)?.support === "acted" ? knobOf(name, reader) !== undefined : reader === "agent";
  const type = isRead ? typeRead(config, name) : undefined;
  return type && faultIn(config, name, type);
}

/** The knob's row, if this role acts on it. */
function knobOf(name: string, reader: Reader): ListedKnob | undefined {
  const knob = findKnob(name);
  const isRead = knob?.role === "all" || knob?.role === (reader === "access" ? "access point" : reader);
  return isRead && knob.support === "acted" ? knob : undefined;
}

/** A macro that cannot be expanded is a mistake only for those who read it. */
function valueOrRaw(config: Config, name: string): string | undefined {
  try {
    return config.get(name);
  } catch {
    return config.settings.find(name)?.value;
  }
}

/** What `condor_config_val` prints of a running daemon's configuration. */
function answerQuery(config: Config, query: ConfigQuery): DaemonAnswer {
  const { operands, view, verbose } = query;
  switch (query.form) {
    case "values":
      return {
        output: operands.map((name) => knobText(config, name, query)).join(""),
        failures: operands
          .filter((name) => valueText(config, name, view) === undefined)
          .map((name) => `Not defined: ${name.toUpperCase()}`),
      };
    case "dump":
      return { output: dump(config, operands, view, verbose) };
    case "summary":
      return { output: summary(config, {}) };
    case "files":
      return { output: describeFiles(config) };
  }
}

const LEVELS: readonly Level[] = ["CONFIG", "ADMINISTRATOR", "DAEMON", "WRITE"];
const SWITCHES = { runtime: "ENABLE_RUNTIME_CONFIG", persistent: "ENABLE_PERSISTENT_CONFIG" };

/** The name also becomes part of a file's, so it is short and has no slash. */
const KNOB_NAME = /^(?=.{1,128}$)[a-z_]\w*(\.\w+)*$/i;
const KEYWORD = /^(include|use|if|elif|else|endif|error|warning)$/i;
/** What could end the line, or join it to the next. */
const LINE_BREAKING = /[^\P{Cc}\t]|[\u2028\u2029]|\\\s*$/u;

/** An edit is one assignment to one knob, and can never be read as anything more. */
function checkEdit({ knob, value = "" }: KnobEdit): void {
  if (!KNOB_NAME.test(knob) || KEYWORD.test(knob)) {
    const problem = `${JSON.stringify(knob)} is not the name of a knob`;
    throw new UserError({ code: "bad-knob", problem, cure: "use letters, digits, _ and . alone" });
  }
  if (LINE_BREAKING.test(value)) {
    const problem = `the value of ${knob} has a line break or a control character, or ends in a backslash`;
    throw new UserError({ code: "bad-knob", problem, cure: "give one line of plain text" });
  }
}

/** Passes if some level's `SETTABLE_ATTRS` lists the knob, and `authorize` does not throw for that level. */
function requireSettable(config: Config, { knob, lasting }: KnobEdit, authorize: (level: Level) => void): void {
  const { subsystem } = config.settings;
  if (!config.boolean(SWITCHES[lasting])) {
    const cure = `set ${SWITCHES[lasting]} = true in its configuration, and run condor_reconfig`;
    throw new UserError({ code: "not-enabled", problem: `${subsystem} takes no ${lasting} settings`, cure });
  }
  let refusal: unknown = new UserError({
    code: "not-settable",
    problem: `no SETTABLE_ATTRS list of ${subsystem} has ${knob}`,
    cure: `add it to ${subsystem}.SETTABLE_ATTRS_ADMINISTRATOR, and run condor_reconfig`,
  });
  for (const level of LEVELS) {
    const own = config.list(`${subsystem}_SETTABLE_ATTRS_${level}`);
    const patterns = own.length > 0 ? own : config.list(`SETTABLE_ATTRS_${level}`);
    if (!patterns.some((pattern) => fitsPattern(pattern.toLowerCase(), knob.toLowerCase()))) continue;
    try {
      return authorize(level);
    } catch (error) {
      refusal = error;
    }
  }
  throw refusal;
}
