import { constants } from "node:os";
import { namesIn, operand, parseField } from "../expression-text.ts";
import { type Job, type Setting, siteSetting } from "../job.ts";
import { badValue, booleanOf, constantNumber, expressionOf, integerOf } from "../values.ts";
import { isIn, runsOnSlot } from "./universe.ts";

const STATUS_IDLE = 1;
const STATUS_HELD = 5;
const HOLD_CODE_SUBMITTED_ON_HOLD = 15;
const SHORTEST_LEASE_SECONDS = 20;

export function setStatus(job: Job): void {
  const hold = job.command("hold");
  const isHeld = hold !== undefined && booleanOf(hold);
  job.set("JobStatus", isHeld ? STATUS_HELD : STATUS_IDLE);
  if (!isHeld) return;
  job.set("HoldReason", "submitted on hold at user's request");
  job.set("HoldReasonCode", HOLD_CODE_SUBMITTED_ON_HOLD);
}

/** Retries are not a mechanism of their own: they become clauses of OnExitRemove. */
export function setExitPolicy(job: Job): void {
  const hold = job.command("on_exit_hold", "OnExitHold");
  const remove = job.command("on_exit_remove", "OnExitRemove");
  const retries = job.command("max_retries", "JobMaxRetries");
  const success = job.command("success_exit_code", "JobSuccessExitCode");
  const until = job.command("retry_until");
  if (hold) job.set("OnExitHold", expressionOf(hold));
  if (!(retries ?? success ?? until)) {
    if (remove) job.set("OnExitRemove", expressionOf(remove));
    return;
  }
  job.set("JobMaxRetries", retries ? integerOf(retries) : job.submitter.config.integer("DEFAULT_JOB_MAX_RETRIES", 2));
  if (success) job.set("JobSuccessExitCode", integerOf(success));
  if (!hold) job.set("OnExitHold", false);
  const clauses = ["NumJobCompletions > JobMaxRetries", `ExitCode =?= ${success ? "JobSuccessExitCode" : 0}`];
  if (until) clauses.push(stopClause(until));
  if (remove) clauses.push(alternative(remove));
  job.set("OnExitRemove", parseField(clauses.join(" || ")));
}

function stopClause(until: Setting): string {
  const clause = alternative(until);
  const exitCode = namesIn(clause).size === 0 ? constantNumber(clause) : undefined;
  return exitCode === undefined ? clause : `ExitCode =?= ${Math.trunc(exitCode)}`;
}

function alternative(setting: Setting): string {
  expressionOf(setting);
  return operand(setting.text, "||");
}

export function setSignals(job: Job): void {
  const [kill, remove, hold] = [
    job.command("kill_sig", "KillSig"),
    job.command("remove_kill_sig", "RemoveKillSig"),
    job.command("hold_kill_sig", "HoldKillSig"),
  ].map((setting) => setting && signalOf(setting));
  job.set("KillSig", kill ?? (isIn(job, "vanilla") ? undefined : "SIGTERM"));
  job.set("RemoveKillSig", remove);
  job.set("HoldKillSig", hold);
}

function signalOf(setting: Setting): string {
  const wanted = setting.text.toUpperCase();
  const signal = Object.entries(constants.signals).find(([name, number]) => name === wanted || `${number}` === wanted);
  if (signal) return signal[0];
  throw badValue(setting, "invalid signal", "give its number or its full name, such as 15 or SIGTERM");
}

export function setLease(job: Job): void {
  const wantsDefault = runsOnSlot(job) && job.get("JobLeaseDuration") === undefined;
  const own = job.command("job_lease_duration", "JobLeaseDuration");
  const setting = own ?? (wantsDefault ? siteSetting(job, "JOB_DEFAULT_LEASE_DURATION") : undefined);
  if (!setting) return;
  const lease = expressionOf(setting);
  const isTooShort = typeof lease === "number" && lease > 0 && lease < SHORTEST_LEASE_SECONDS;
  if (isTooShort && own) {
    job.warn(badValue(own, `raised to ${SHORTEST_LEASE_SECONDS} seconds`, "ask for that or more").complaint);
  }
  job.set("JobLeaseDuration", isTooShort ? SHORTEST_LEASE_SECONDS : lease);
}

export function setCheckpointing(job: Job): void {
  const setting = job.command("checkpoint_exit_code", "SuccessCheckpointExitCode");
  const files = job.command("transfer_checkpoint_files", "TransferCheckpoint");
  const hasTrigger =
    setting || job.get("WhenToTransferOutput") === "ON_EXIT_OR_EVICT" || job.command("MY.WantFTOnCheckpoint");
  if (files && !hasTrigger && job.options.purpose === "run") {
    const problem = "transfer_checkpoint_files has no effect: nothing makes this job take a checkpoint";
    job.warn({ code: "no-checkpoints", problem, cure: "set checkpoint_exit_code", at: files.at });
  }
  if (!setting) return;
  job.set("SuccessCheckpointExitCode", integerOf(setting));
  job.set("WantFTOnCheckpoint", true);
}
