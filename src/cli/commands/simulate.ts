import { defineCommand, usageError } from "../../client/command.ts";

const RUN_OPTIONS = ["config", "seed", "json", "html"] as const;
const POOL_OPTIONS = ["since", "pool", "name"] as const;

export const command = defineCommand({
  summary: "Try a configuration or an order on the real scheduler, with a virtual clock",
  operands: "[SCENARIO]",
  details:
    "A scenario is a YAML file of machines, users, arrivals, timed orders and configuration: see docs/simulation.md " +
    "and examples/scenarios. The report gives share, waiting time, utilisation, preemptions and lost work. No pool is " +
    "needed, and none is changed.",
  options: {
    config: {
      help: "Read FILE after the scenario's config, in place of its compare; repeat it to see several side by side",
      values: ["FILE"],
    },
    seed: { help: "Use this random seed for arrivals and run times", values: ["N"] },
    json: { help: "Print the report as JSON" },
    html: { help: "Also write the report, with plots, as one self-contained page", values: ["FILE"] },
    "from-pool": { help: "Print a scenario made from the live pool's machines and history" },
    since: { help: "With --from-pool, how far back to go; by default 7d", values: ["TIME"] },
    pool: { help: "With --from-pool, use the pool of this central manager", values: ["HOST[:PORT]"] },
    name: { help: "With --from-pool, use the history of this access point", values: ["NAME"] },
  },
  // The scheduler and the scenario's libraries are loaded only here, so that kuntur help stays quick.
  async run(args) {
    const [file, extra] = args.operands;
    if (args.has("from-pool")) {
      const cure = "save it first, with kuntur simulate --from-pool > pool.yaml, and then run that";
      if (file !== undefined || RUN_OPTIONS.some((name) => args.has(name)))
        throw usageError("--from-pool only prints a scenario", cure);
      await (await import("../simulate/from-pool.ts")).printPoolScenario(args);
      return 0;
    }
    const stray = POOL_OPTIONS.find((name) => args.has(name));
    if (stray) throw usageError(`--${stray} goes only with --from-pool`);
    if (file === undefined || extra !== undefined)
      throw usageError("name one scenario file", "copy one from examples/scenarios, or make one with --from-pool");
    await (await import("../simulate/run.ts")).runScenario(file, args);
    return 0;
  },
});
