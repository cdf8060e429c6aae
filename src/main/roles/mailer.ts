// The access point's ways out: the site's mail program, and webhooks.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { isAbsolute } from "node:path";
import { probeAccountOf } from "../../agent/linux/probe.ts";
import { attempt, messageOf, UserError } from "../../base/errors.ts";
import { webhookUrlOf } from "../../core/queue/notifications.ts";
import type { Config } from "../../languages/config/index.ts";
import type { Notification } from "../../protocol/notifications.ts";

type Way<Name> = Extract<Notification, { way: Name }>;

const TIMEOUT_MS = { mail: 120_000, webhook: 30_000 };
const PROGRAM_FOLDERS = ["/bin", "/usr/bin", "/sbin", "/usr/sbin"];
/** A line of a mail may have 998 bytes. */
const MAX_LINE_BYTES = 900;
/** Of sysexits.h: bad data, no such user, no such host. */
const LASTING_STATUSES: readonly unknown[] = [65, 67, 68];

/** `SENDMAIL` comes first, unless the site has set only `MAIL`. */
export function mailerOf(config: Config): { readonly path: string; readonly isSendmail: boolean } | undefined {
  const sendmail = config.isSet("MAIL") && !config.isSet("SENDMAIL") ? "" : config.string("SENDMAIL");
  for (const [name, isSendmail] of [
    [sendmail, true],
    [config.string("MAIL"), false],
  ] as const) {
    const path =
      name && (isAbsolute(name) ? [name] : PROGRAM_FOLDERS.map((folder) => `${folder}/${name}`)).find(existsSync);
    if (path) return { path, isSendmail };
  }
  return undefined;
}

export function sendNotification(config: Config, id: string, notification: Notification): Promise<void> {
  return notification.way === "mail" ? sendMail(config, notification) : callWebhook(config, id, notification);
}

async function sendMail(config: Config, { to, subject, lines }: Way<"mail">): Promise<void> {
  const mailer = mailerOf(config);
  if (!mailer) throw new UserError({ code: "no-mailer", problem: "neither SENDMAIL nor MAIL names a program" });
  if (to.length === 0) throw new UserError({ code: "no-address", problem: "the owner's name is no address" });
  const domain = config.get("EMAIL_DOMAIN") || config.string("UID_DOMAIN");
  const addresses = to.map((address) => (address.includes("@") ? address : `${address}@${domain}`));
  const from = config.get("MAIL_FROM");
  const contact = config.get("CONDOR_SUPPORT_EMAIL") || config.get("CONDOR_ADMIN");
  const signature =
    config.get("EMAIL_SIGNATURE")?.split("\n") ?? (contact ? [`The pool's administrator is ${contact}`] : []);
  const body = [...lines, "", "-- ", `This is an automated mail from ${config.string("FULL_HOSTNAME")}.`, ...signature];
  const headers = [
    ...(from ? [`From: ${from}`] : []),
    `Subject: ${subject}`,
    `To: ${addresses.join(", ")}`,
    "Auto-Submitted: auto-generated",
    "MIME-Version: 1.0",
    "Content-Type: text/plain; charset=UTF-8",
    "Content-Transfer-Encoding: 8bit",
    "",
  ];
  const args = mailer.isSendmail ? ["-t", "-i"] : ["-s", subject, ...(from ? ["-r", from] : []), ...addresses];
  await runMailer(config, mailer.path, args, [...(mailer.isSendmail ? headers : []), ...body].map(plainLine).join(""));
}

/** `mail` takes a line that begins with `~` for a command, and a dot for the end. */
function plainLine(text: string): string {
  const bytes = Buffer.from(text.replace(/[^\P{Cc}\t]|[\p{Zl}\p{Zp}]/gu, " ").replace(/^[~.]/, " $&"));
  return bytes.length > MAX_LINE_BYTES
    ? `${bytes.toString("utf8", 0, MAX_LINE_BYTES)} [cut]\n`
    : `${bytes.toString()}\n`;
}

async function runMailer(config: Config, path: string, args: string[], text: string): Promise<void> {
  const { uid, gid } = probeAccountOf(config) ?? {};
  const child = spawn(path, args, { uid, gid, cwd: "/", detached: true, stdio: ["pipe", "ignore", "pipe"] });
  let errors = "";
  child.stderr.setEncoding("utf8").on("data", (piece: string) => (errors = (errors + piece).slice(-500)));
  child.stdin.on("error", () => {}).end(text);
  const timer = setTimeout(() => attempt(() => child.pid && process.kill(-child.pid, "SIGKILL")), TIMEOUT_MS.mail);
  const [status, signal] = await once(child, "exit").finally(() => clearTimeout(timer));
  if (status === 0) return;
  const problem = `${path} ended with ${signal ?? `status ${status}`}${errors && `: ${errors.trim()}`}`;
  throw LASTING_STATUSES.includes(status) ? new UserError({ code: "mail-refused", problem }) : new Error(problem);
}

/** Errors name only the host, since the rest of the URL is often a secret. */
async function callWebhook(config: Config, id: string, { url: text, body }: Way<"webhook">): Promise<void> {
  const url = webhookUrlOf(text, config.list("KUNTUR_WEBHOOK_HOSTS"));
  const response = await fetch(url, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ id, ...body }),
    redirect: "manual",
    signal: AbortSignal.timeout(TIMEOUT_MS.webhook),
  }).catch((error: unknown) => {
    throw new Error(`cannot reach ${url.origin}: ${messageOf((error instanceof Error && error.cause) || error)}`);
  });
  await response.body?.cancel().catch(() => {});
  const { ok, status } = response;
  if (ok) return;
  const problem = `${url.origin} answered with status ${status}`;
  throw status >= 500 || status === 408 || status === 429
    ? new Error(problem)
    : new UserError({ code: "webhook-refused", problem });
}
