import { existsSync, mkdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { isatty } from "node:tty";
import { messageOf, UserError } from "../../base/errors.ts";
import { defineCommand, printError, usageError } from "../../client/command.ts";
import { type Connection, openConnection } from "../../client/connection.ts";
import { standingOf } from "../../core/tokens.ts";
import type { Config } from "../../languages/config/index.ts";
import { dialManagerWith, runsHere } from "../../net/reach.ts";
import { hasJoined, readMachineToken, type TokenSource } from "../../net/token-files.ts";
import { findRootFile, loadConfig, ownHome, STANDARD_FILES } from "../../os/config.ts";
import { replaceDurably } from "../../os/durable-file.ts";
import { ensureFolder } from "../../os/folders.ts";
import { ownAccount, ownUid } from "../../os/pool-account.ts";
import { adoptStore } from "../../os/store-memory.ts";
import { formatAddress, managersOf, networkAddressOf } from "../../protocol/addresses.ts";
import { JOINED_ALREADY } from "../../protocol/link.ts";
import type { Answers, PoolRequest } from "../../protocol/requests.ts";
import { formatToken, parseToken, TokenKey } from "../../protocol/token.ts";
import { startInBackground, supervisorOf } from "../background-pool.ts";
import { JSON_OPTION, narrator, printResult } from "../json.ts";
import { checkedName } from "../tokens/options.ts";

export const command = defineCommand({
  summary: "Join this machine to a pool, with the line that kuntur invite printed",
  operands: "MANAGER[,MANAGER]... TOKEN | -",
  details:
    "The machine gets a token in its own name, in KUNTUR_TOKEN_FILE. If it has no config file, one is written: the one " +
    "that CONDOR_CONFIG names, or else /etc/condor/condor_config for root, and one in ~/.local/state for any other account. Other users of the machine can see a command line, so " +
    "prefer standard input. Give - as the only argument to read the whole line from there, or in place of the token to read just that. A machine that has joined already keeps its token.",
  options: { "no-start": { help: "Do not start condor_master, as when a service manager will" }, ...JSON_OPTION },
  async run(args) {
    const tell = narrator(args);
    const { given, invitation } = invitationIn(args.operands);
    parseToken(...invitation);
    const file = configFile();
    const newFile = file === "ONLY_ENV" || existsSync(file) ? undefined : file;
    const isFoundAnyway = file === findRootFile(process.env) || ownUid() === 0;
    process.env.CONDOR_CONFIG = file;
    const present = newFile ? bareConfig() : loadConfig();
    const managers = managersOf(present, given);
    // Whatever can fail here does so first, since the machine's name can be claimed only once.
    if (newFile) makeFolder(dirname(newFile));
    const localDir = newFile ? makeFolder(newLocalDir(isFoundAnyway ? undefined : dirname(newFile))) : undefined;
    if (!newFile) prepare(present, managers);

    const { key, enrolled, isNew } = await enrol(present, invitation, managers);
    if (newFile && localDir) {
      replaceDurably(newFile, configForJoined(enrolled, managers, localDir, ownAccount().name), 0o644);
      tell(`Wrote ${newFile}.\n`);
    }
    const config = loadConfig({ subsystem: "MASTER" });
    if (isNew) adoptStore(config);
    replaceDurably(
      config.string("KUNTUR_TOKEN_FILE"),
      `${formatToken({ key, authority: enrolled.authority })}\n`,
      0o600,
    );
    const machine = config.string("FULL_HOSTNAME");
    tell(`Joined ${isNew ? "" : "already "}as ${machine}, with token ${enrolled.record.id}.\n`);
    for (const warning of [...warningsAbout(config, enrolled), ...accountWarnings(config)])
      printError(`WARNING: ${warning}\n`);
    const started = !args.has("no-start") && supervisorOf(config) === undefined;
    if (started) await startInBackground(config);
    if (!isFoundAnyway) tell(`To leave the pool, run: CONDOR_CONFIG=${file} kuntur off -master\n`);
    return printResult(
      args,
      { machine, tokenId: enrolled.record.id, isNew, writtenConfig: newFile, started },
      started ? `Started condor_master, which logs to ${config.string("LOG")}.\n` : "",
    );
  },
});

function invitationIn(operands: readonly string[]): { given: string; invitation: TokenSource } {
  // This takes a token off the command line that `ps` shows.
  process.title = "kuntur join";
  const isPiped = operands.length === 1 && operands[0] === "-";
  const [given, text, ...rest] = isPiped ? wordsOfLine(readInput()) : operands;
  if (!given || !text)
    throw usageError("a manager and a token are needed", "give `kuntur join -` the line that `kuntur invite` printed");
  return { given, invitation: [text === "-" ? readInput() : text + rest.join(""), "the invitation"] };
}

function readInput(): string {
  if (isatty(0)) printError("Paste it, and then press Enter and Ctrl-D.\n");
  return readFileSync(0, "utf8");
}

/** Of the line that `kuntur invite` prints, which has an IPv6 address in quotes. */
function wordsOfLine(line: string): string[] {
  return line.replace(/^\s*kuntur\s+join\s/, "").match(/[^\s']+/g) ?? [];
}

function accountWarnings(config: Config): string[] {
  if (ownUid() === 0 || config.boolean("KUNTUR_SHARE_POOL_ACCOUNT")) return [];
  const { name } = ownAccount();
  return [
    `unless condor_master starts as root, this machine takes only the jobs of ${name}. ` +
      `To let every user's jobs run as ${name}, and read that account's files, set KUNTUR_SHARE_POOL_ACCOUNT = true`,
  ];
}

/** The machine's configuration, or where to write one. Machines may share a home, so each has a folder of its own there. */
function configFile(): string {
  const [standard = ""] = STANDARD_FILES;
  const own = (): string => join(`${ownStateFolder()}-${bareConfig().string("FULL_HOSTNAME")}`, "condor_config");
  return findRootFile(process.env) ?? (ownUid() === 0 ? standard : own());
}

function ownStateFolder(): string {
  return join(ownHome(process.env) ?? "/", ".local/state/kuntur-machine");
}

function newLocalDir(besideConfig: string | undefined): string {
  return process.env._CONDOR_LOCAL_DIR ?? besideConfig ?? (ownUid() === 0 ? "/var/lib/kuntur" : ownStateFolder());
}

/** Without the personal pool's settings, which a shared home could bring along. */
function bareConfig(): Config {
  return loadConfig({ env: { ...process.env, CONDOR_CONFIG: "ONLY_ENV" } });
}

function makeFolder(path: string): string {
  try {
    mkdirSync(path, { recursive: true, mode: 0o755 });
    return path;
  } catch (error) {
    throw new UserError({
      code: "bad-folder",
      problem: messageOf(error),
      cure: "run this as root, or let this account write there",
    });
  }
}

function prepare(config: Config, managers: readonly string[]): void {
  const spelled = (list: readonly string[]): string[] =>
    list.map((manager) => formatAddress(networkAddressOf(manager)));
  ensureFolder(config, "KUNTUR_TOKEN_FILE", dirname(config.string("KUNTUR_TOKEN_FILE")));
  if (config.list("COLLECTOR_HOST").length === 0) {
    const cure = `set COLLECTOR_HOST = ${spelled(managers).join(", ")}`;
    const at = config.files[0] ? { file: config.files[0] } : undefined;
    throw new UserError({
      code: "no-collector-host",
      problem: "this machine's configuration names no manager",
      cure,
      at,
    });
  }
  const own = spelled(managersOf(config));
  if (spelled(managers).some((manager) => !own.includes(manager)))
    printError(`WARNING: the daemons will look for the manager at ${own.join(", ")}, as COLLECTOR_HOST says here.\n`);
}

function warningsAbout(config: Config, { record: { id, scopes, holder } }: Answers["enrol"]): string[] {
  if (!runsHere(config, "SCHEDD")) return [];
  const domain = config.string("UID_DOMAIN");
  const isOfDomain = domain.toLowerCase() === holder.domain.toLowerCase();
  const invite = `kuntur invite --access${isOfDomain ? "" : ` --domain ${domain}`}`;
  const again = `run \`kuntur token revoke ${id}\` on the manager, and join again with the line from \`${invite}\``;
  if (!scopes.includes("ADVERTISE_SCHEDD")) return [`its SCHEDD will be refused. To fix: ${again}`];
  return isOfDomain
    ? []
    : [`its SCHEDD will be refused unless UID_DOMAIN is ${holder.domain}. To keep ${domain}, ${again}`];
}

const TIMEOUT_MS = 5000;

export interface Enrolment {
  readonly key: TokenKey;
  readonly enrolled: Answers["enrol"];
  readonly isNew: boolean;
}

/** Gets this machine a token in its own name, unless it is the one that has that name already. */
async function enrol(config: Config, invitation: TokenSource, managers: readonly string[]): Promise<Enrolment> {
  const name = checkedName(config.string("FULL_HOSTNAME"), "a machine").toLowerCase();
  const manager = await connectWith(invitation, managers);
  const enrolWith = async (key: TokenKey, isNew: boolean): Promise<Enrolment> => ({
    key,
    enrolled: await manager.call({ kind: "enrol", name, publicKey: key.publicKey }),
    isNew,
  });
  try {
    return await enrolWith(new TokenKey(), true);
  } catch (error) {
    if (!(error instanceof UserError && error.code === JOINED_ALREADY && hasJoined(config))) throw error;
    // While the name is taken, the manager answers an old key with its record, and cannot register it anew.
    const earlier = await enrolWith(parseToken(...readMachineToken(config)).key, false);
    const { record } = earlier.enrolled;
    const isOwn = record.holder.kind === "machine" && record.holder.name === name;
    if (isOwn && standingOf(record, Date.now()) === "valid") return earlier;
    throw error;
  }
}

function connectWith(invitation: TokenSource, managers: readonly string[]): Promise<Connection<PoolRequest>> {
  return openConnection({
    dial: async () => ({ link: await dialManagerWith(invitation, managers) }),
    timeoutMs: () => TIMEOUT_MS,
    unreachable: (cause) =>
      new UserError({
        code: "no-pool",
        problem: `cannot reach the pool's manager: ${cause}`,
        cure: "check that it is running, and that no firewall blocks it",
      }),
  });
}

/** The configuration of a machine that had none when it joined. `ownAccount` runs its daemons. */
function configForJoined(
  enrolled: Answers["enrol"],
  managers: readonly string[],
  localDir: string,
  ownAccount: string,
): string {
  const { record, administrators } = enrolled;
  const isAccessPoint = record.scopes.includes("ADVERTISE_SCHEDD");
  const admins = [...new Set([`${ownAccount}@*`, ...administrators])];
  const lines = [
    "# Written by `kuntur join`, and yours to change.",
    `COLLECTOR_HOST = ${managers.map(literally).join(", ")}`,
    `LOCAL_DIR = ${literally(localDir)}`,
    `DAEMON_LIST = MASTER ${isAccessPoint ? "SCHEDD" : "STARTD"}`,
    "ALLOW_READ = *",
    `ALLOW_ADMINISTRATOR = ${admins.map(literally).join(", ")}`,
    ...(isAccessPoint
      ? [
          `UID_DOMAIN = ${record.holder.domain}`,
          "ALLOW_WRITE = *@$(UID_DOMAIN)",
          "SEC_DEFAULT_AUTHENTICATION = REQUIRED",
        ]
      : [
          "# Jobs run in a guest account, one for each user. If this machine has the users' accounts, this runs each as its owner:",
          `# UID_DOMAIN = ${record.holder.domain}`,
        ]),
  ];
  return `${lines.join("\n")}\n`;
}

function literally(text: string): string {
  return text.replaceAll("$", "$(DOLLAR)").replace(/\s/g, " ");
}
