/** The thread in which an access point expands one job factory. */
import { parentPort, workerData } from "node:worker_threads";
import { UserError } from "../base/errors.ts";
import { jobsOf } from "../cedar/factory.ts";

try {
  parentPort?.postMessage({ jobs: jobsOf(workerData) });
} catch (error) {
  if (!(error instanceof UserError)) throw error;
  parentPort?.postMessage({ complaint: error.complaint });
}
