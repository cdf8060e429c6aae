import { constants } from "node:os";
import { messageOf } from "../../../base/errors.ts";
import { realField } from "../../classad/index.ts";
import { CRON_FIELDS, CronSchedule } from "../../cron.ts";
import { located } from "../../macros/index.ts";
import {
  badValue,
  booleanOf,
  choiceOf,
  constantNumber,
  expressionOf,
  integerOf,
  type Job,
  namesIn,
  operand,
  parseField,
  type Setting,
  siteSetting,
  wordList,
} from "../job.ts";
import { isIn, runsOnSlot } from "./program.ts";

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

const NOTIFICATIONS = { Never: 0, Always: 1, Complete: 2, Error: 3, Start: 4 };
const LIMIT = /^[a-z_]\w*(\.[a-z_]\w*)?(:.*)?$/;
const DEFAULT_PREPARATION_SECONDS = 300;
const UNLIMITED_JOBS = 2 ** 31 - 1;

export function setRank(job: Job): void {
  const own = job.command("rank", "preferences");
  if (own) expressionOf(own);
  const terms = [own?.text ?? siteKnob(job, "DEFAULT_RANK"), siteKnob(job, "APPEND_RANK")].filter(Boolean);
  const sum = terms.length > 1 ? terms.map((term) => `(${term})`).join(" + ") : terms[0];
  job.set("Rank", sum === undefined ? realField(0) : parseField(sum));
}

function siteKnob(job: Job, name: string): string | undefined {
  const { config } = job.submitter;
  return (isIn(job, "vanilla") ? config.get(`${name}_VANILLA`) : undefined) ?? config.get(name);
}

export function setNotification(job: Job): void {
  const setting = job.command("notification", "JobNotification") ?? siteSetting(job, "JOB_DEFAULT_NOTIFICATION");
  job.set("JobNotification", setting ? choiceOf(setting, NOTIFICATIONS) : NOTIFICATIONS.Never);
}

export function setAccounting(job: Job): void {
  const { config, account } = job.submitter;
  const nice = job.command("nice_user", "NiceUser");
  const isNice = nice !== undefined && booleanOf(nice);
  const retirement = job.command("max_job_retirement_time", "MaxJobRetirementTime");
  if (retirement ?? isNice) job.set("MaxJobRetirementTime", retirement ? expressionOf(retirement) : 0);
  const ownGroup = accountName(job.command("accounting_group", "AccountingGroup"));
  if (isNice && ownGroup) job.warn(badValue(nice, "accounting_group overrides this", "keep one of the two").complaint);
  const group = ownGroup ?? (isNice ? (config.get("NICE_USER_ACCOUNTING_GROUP_NAME") ?? "nice-user") : undefined);
  const user = accountName(job.command("accounting_group_user", "AcctGroupUser")) ?? (group && account);
  job.set("AcctGroup", group);
  job.set("AcctGroupUser", user);
  job.set("AccountingGroup", group ? `${group}.${user}` : user);
}

function accountName(setting: Setting | undefined): string | undefined {
  if (setting && /\s/.test(setting.text)) throw badValue(setting, "the name holds a space", "write it as one word");
  return setting?.text;
}

export function setConcurrencyLimits(job: Job): void {
  const list = job.command("concurrency_limits");
  const expression = job.command("concurrency_limits_expr");
  if (list && expression) throw badValue(list, "concurrency_limits_expr is set too", "keep one of the two");
  if (expression) job.set("ConcurrencyLimits", expressionOf(expression));
  if (!list) return;
  const limits = wordList(list.text.toLowerCase());
  const invalid = limits.find((limit) => !LIMIT.test(limit));
  if (invalid) throw badValue(list, `${invalid} is not a limit`, "write NAME or GROUP.NAME, and optionally :COUNT");
  job.set("ConcurrencyLimits", limits.sort().join(","));
}

export function isDeferred(job: Job): boolean {
  return job.get("DeferralTime") !== undefined || CRON_FIELDS.some(({ attribute }) => job.get(attribute) !== undefined);
}

export function setDeferral(job: Job): void {
  setSchedule(job);
  const time = job.command("deferral_time", "DeferralTime");
  if (time && isIn(job, "scheduler")) throw badValue(time, "scheduler jobs cannot wait", "use universe = local");
  setSeconds(job, "DeferralTime", time);
  if (!isDeferred(job)) return;
  setSeconds(job, "DeferralWindow", job.command("cron_window", "CronWindow", "deferral_window", "DeferralWindow"), 0);
  const preparation = job.command("cron_prep_time", "CronPrepTime", "deferral_prep_time", "DeferralPrepTime");
  setSeconds(job, "DeferralPrepTime", preparation, DEFAULT_PREPARATION_SECONDS);
  job.set("ScheddInterval", job.submitter.config.integer("SCHEDD_INTERVAL", 300));
}

function setSchedule(job: Job): void {
  const settings = CRON_FIELDS.map(({ command, attribute }) => job.command(command, attribute));
  const first = settings.find(Boolean);
  if (!first) return;
  try {
    CronSchedule.parse(settings.map((setting) => setting?.text ?? "*"));
  } catch (error) {
    const faulty = CRON_FIELDS.findIndex(({ command }) => messageOf(error).startsWith(command));
    throw located(error, (settings[faulty] ?? first).at);
  }
  for (const [index, { attribute }] of CRON_FIELDS.entries()) job.set(attribute, settings[index]?.text);
}

function setSeconds(job: Job, attribute: string, setting: Setting | undefined, fallback?: number): void {
  const field = setting ? expressionOf(setting) : fallback;
  if (setting && typeof field !== "object" && !(Number.isInteger(field) && Number(field) >= 0)) {
    throw badValue(setting, "this must be a number of seconds", "write a whole number of 0 or more, or an expression");
  }
  job.set(attribute, field);
}

export function setMaterialization(job: Job): void {
  const limit = job.command("max_materialize", "JobMaterializeLimit");
  const idle = job.command("max_idle", "materialize_max_idle", "JobMaterializeMaxIdle");
  if (limit) job.set("JobMaterializeLimit", integerOf(limit) < 1 ? UNLIMITED_JOBS : integerOf(limit));
  if (idle) job.set("JobMaterializeMaxIdle", integerOf(idle));
}
