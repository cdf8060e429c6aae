import { setTimeout as sleep } from "node:timers/promises";
import type { Log } from "../../base/log.ts";
import { classAdEnvironment } from "../../host/classad-environment.ts";
import { systemClock } from "../../host/clock.ts";
import { openAuditLog } from "../../host/daemon/log.ts";
import { isOwnAccount } from "../../host/pool-account.ts";
import type { Config } from "../../languages/config/index.ts";
import { Manager } from "../../manager/manager.ts";
import { managerSettingsOf } from "../../manager/settings.ts";
import type { Store } from "../../store/store.ts";
import { openManagerDoors } from "./manager-doors.ts";
import { acquireStore } from "./manager-store.ts";
import type { RunningRole, StartRole } from "./running-role.ts";

const EVALUATES_FOR = ["COLLECTOR", "NEGOTIATOR", "SCHEDD", "STARTD"];
/** Nobody has been told of what is not committed, so a stop need not wait long for a store that is stuck. */
const LAST_COMMIT_PATIENCE_MS = 2000;

/** The role has started once it leads, or once it knows that it must wait. */
export const start: StartRole = (config, log, switchedOff) =>
  new Promise((resolve, reject) => {
    const role = new ManagerRole(config, log, switchedOff);
    let hasStarted = false;
    const started = (): void => {
      hasStarted = true;
      resolve(role);
    };
    role
      .lead(started)
      .then(started, (error) => (hasStarted ? role.quit({ err: error }, "cannot lead") : reject(error)));
  });

/** A standby, and then a leader. A process leads only once: it steps down by ending. */
class ManagerRole implements RunningRole {
  private readonly env: ReturnType<typeof classAdEnvironment>;
  private store: Store | undefined;
  private manager: Manager | undefined;
  private isStopping = false;

  constructor(
    private config: Config,
    private readonly log: Log,
    private switchedOff: readonly string[],
  ) {
    // A standby must not find out about a faulty configuration only when it is needed.
    managerSettingsOf(config);
    this.env = classAdEnvironment(config, EVALUATES_FOR);
  }

  /** One that cannot lead gives the lease back. Its restarts would otherwise keep a sound standby out for ever. */
  async lead(waiting: () => void): Promise<void> {
    try {
      await this.takeOffice(waiting);
    } catch (error) {
      await this.store?.close();
      throw error;
    }
  }

  private async takeOffice(waiting: () => void): Promise<void> {
    const { log, env } = this;
    const lost = (why: string): void => this.quit({ why }, "this manager no longer leads");
    const store = await acquireStore(this.config, log, { waiting, lost });
    this.store = store;
    const failed = (error: unknown): void =>
      this.quit({ err: error }, "a commit failed, so the manager will start afresh from the store");
    const { config } = this;
    const manager = await Manager.start({
      config,
      clock: systemClock,
      env,
      log,
      audit: openAuditLog("manager", () => this.config),
      store,
      isOwnAccount,
      failed,
    });
    this.manager = manager;
    if (this.config !== config) manager.reconfigure(this.config);
    manager.switchOff(this.switchedOff);
    await openManagerDoors(() => this.config, manager);
    log.info({}, "leading");
  }

  quit(fields: object, why: string): void {
    if (this.isStopping) return;
    this.log.error(fields, why);
    process.exit(1);
  }

  reconfigure(next: Config): void {
    const nextEnv = classAdEnvironment(next, EVALUATES_FOR);
    if (this.manager) this.manager.reconfigure(next);
    else managerSettingsOf(next);
    Object.assign(this.env, nextEnv);
    this.config = next;
  }

  switchOff(daemons: readonly string[]): void {
    this.switchedOff = daemons;
    this.manager?.switchOff(daemons);
  }

  async shutDown(): Promise<void> {
    this.isStopping = true;
    await Promise.race([this.manager?.stop(), sleep(LAST_COMMIT_PATIENCE_MS)]);
    await this.store?.close();
  }
}
