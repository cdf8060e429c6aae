import { isDeepStrictEqual } from "node:util";
import { UserError } from "../base/errors.ts";
import { type CronJob, cronJobOf } from "../core/slots/cron-job.ts";
import type { Config } from "../languages/config/index.ts";
import { type CronServices, CronTask, sourceOf } from "./cron-task.ts";

/** The jobs of `STARTD_CRON_JOBLIST`, whose output becomes attributes of the machine's slots. */
export class Cron {
  private readonly tasks = new Map<string, CronTask>();

  constructor(private readonly services: CronServices) {}

  /** A job whose settings are unchanged keeps its process and its schedule; so does one whose new settings are bad. */
  configure(config: Config): void {
    const names = new Map(listedJobs(config).map((name) => [sourceOf(name), name]));
    for (const [source, task] of this.tasks) {
      if (names.has(source)) continue;
      task.stop();
      this.tasks.delete(source);
      this.services.publish(source, () => undefined);
    }
    for (const [source, name] of names) {
      const job = this.read(config, name);
      const task = this.tasks.get(source);
      if (job && !isDeepStrictEqual(job, task?.job)) {
        task?.stop();
        this.tasks.set(source, new CronTask(job, this.services));
      } else {
        task?.noteReconfig();
      }
    }
  }

  stop(): void {
    for (const task of this.tasks.values()) task.stop();
    this.tasks.clear();
  }

  private read(config: Config, name: string): CronJob | undefined {
    try {
      return cronJobOf(config, name);
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      this.services.log.error({ job: name, problem: error.message }, "a cron job's settings are not taken up");
      return undefined;
    }
  }
}

/** Monitors of resource usage, such as the one that `use FEATURE : GPUs` lists, are not run. */
function listedJobs(config: Config): string[] {
  return config.list("STARTD_CRON_JOBLIST").filter((name) => config.get(`STARTD_CRON_${name}_METRICS`) === undefined);
}
