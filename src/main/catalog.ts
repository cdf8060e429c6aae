import type { Catalog } from "../cli/dispatch.ts";

export const catalog: Catalog = {
  "kuntur run": () => import("../cli/commands/run.ts"),
  "kuntur up": () => import("../cli/commands/up.ts"),
  "kuntur down": () => import("../cli/commands/down.ts"),
  "kuntur link": async () => ({ command: (await import("../cli/link.ts")).linkCommand(Object.keys(catalog)) }),
  condor_master: () => import("./master-command.ts"),
  condor_q: () => import("../cli/commands/q.ts"),
  condor_status: () => import("../cli/commands/status.ts"),
  condor_history: () => import("../cli/commands/history.ts"),
  condor_rm: () => import("../cli/commands/rm.ts"),
  condor_hold: () => import("../cli/commands/hold.ts"),
  condor_release: () => import("../cli/commands/release.ts"),
  condor_qedit: () => import("../cli/commands/qedit.ts"),
  condor_prio: () => import("../cli/commands/prio.ts"),
  condor_submit: () => import("../cli/commands/submit.ts"),
  condor_wait: () => import("../cli/commands/wait.ts"),
  classad_eval: () => import("../cli/commands/classad-eval.ts"),
  condor_version: () => import("../cli/commands/version.ts"),
  condor_config_val: () => import("../cli/commands/config-val.ts"),
  "kuntur config check": () => import("../cli/commands/config-check.ts"),
};
