import { defineCommand } from "../../client/command.ts";
import { manageDag } from "../../dagman/manage.ts";
import { DAG_OPTIONS, valuesOf } from "../../dagman/options.ts";
import { loadConfig } from "../../os/config.ts";

const FOR_OLD_FILES = "Changes nothing: HTCondor's .condor.sub files pass it";

export const command = defineCommand({
  summary: "Run a DAG; condor_submit_dag queues this as a job",
  details:
    "It exits 0 if the DAG succeeds, 1 if it fails, 2 if it is removed, or as ABORT-DAG-ON says. " +
    "If it is killed, the next one resumes where it stopped. Options may be in any letter case.",
  ignoresCase: true,
  options: {
    dag: { help: "Run this DAG file; may be repeated", values: ["FILE"] },
    lockfile: { help: "Lock this file while running, in place of the DAG's .lock file", values: ["FILE"] },
    version: { help: "Print the version" },
    ...DAG_OPTIONS,
    csdversion: { help: FOR_OLD_FILES, values: ["VERSION"] },
    p: { help: FOR_OLD_FILES, values: ["PORT"] },
    f: { help: FOR_OLD_FILES },
    l: { help: FOR_OLD_FILES, values: ["FOLDER"] },
  },
  run(args) {
    return manageDag({ dagFiles: valuesOf(args, "dag"), args }, () => loadConfig({ subsystem: "DAGMAN" }));
  },
});
