import { causeIn, UserError } from "../../base/errors.ts";
import { CONDOR_VERSION_BANNER } from "../../base/version.ts";
import { type Arguments, defineCommand, print, usageError } from "../../client/command.ts";
import { QUEUE_OPTIONS, Session } from "../../client/connection.ts";
import type { Rights } from "../../protocol/authorization.ts";
import { endpointOf, nameAt } from "../daemons/address.ts";
import { Supervisors } from "../daemons/send.ts";
import { isManagerType } from "../tokens/id-tokens.ts";

/** In the order of ALL, with the number of the command that HTCondor tries for each. */
const LEVELS = new Map([
  ["ALLOW", 60011],
  ..."READ WRITE NEGOTIATOR ADMINISTRATOR OWNER CONFIG DAEMON ADVERTISE_STARTD ADVERTISE_SCHEDD ADVERTISE_MASTER"
    .split(" ")
    .map((level, at) => [level, 60020 + at] as const),
]);
/** Levels that no list is kept for. */
const STANDS_FOR: Readonly<Record<string, string>> = { ALLOW: "READ", OWNER: "ADMINISTRATOR" };
/** The daemons that have addresses of their own, with their ads' types. */
const AT_ADDRESS = { collector: "Collector", schedd: "Scheduler", startd: "Machine" };
const HEADING = "         Instruction Authentication Encryption Integrity Decision Identity\n";
const FAILED_ROW = "           FAIL       FAIL      FAIL     FAIL FAIL  (use -verbose for more info)\n";

export const command = defineCommand({
  summary: "Show who a daemon takes you for, and which access levels it gives you",
  operands: "[LEVEL | ALL]...",
  details:
    "The default level is WRITE. The exit status is 0 if every level is allowed. FS means that a kernel named your account, and " +
    "IDTOKENS that you showed a token of either kind. AES stands for a private link: TLS 1.3, or a Unix socket.",
  options: {
    type: {
      help: "SCHEDD, which is the default, COLLECTOR, NEGOTIATOR, MASTER or STARTD",
      values: ["DAEMON"],
      shortest: 2,
      aliases: { subsystem: 3 },
    },
    table: { help: "One row for each level", shortest: 1 },
    verbose: { help: "Show all that is known, and why a level is refused", shortest: 1 },
    quiet: { help: "Print nothing", shortest: 1 },
    name: { ...QUEUE_OPTIONS.name, help: "Ask the daemon of this name" },
    pool: QUEUE_OPTIONS.pool,
    debug: QUEUE_OPTIONS.debug,
    version: { ...QUEUE_OPTIONS.version, shortest: 4 },
    address: { help: "Ask the pool's daemon with this MyAddress", values: ["ADDRESS"], shortest: 1 },
  },
  async run(args) {
    if ((["table", "verbose", "quiet"] as const).filter((mode) => args.has(mode)).length > 1)
      throw usageError("only one output mode may be specified.");
    const asked = args.operands.flatMap((word) => (/^all$/i.test(word) ? [...LEVELS.keys()] : word));
    const unknown = asked.find((word) => !LEVELS.has(word.toUpperCase()));
    if (unknown !== undefined)
      throw usageError(
        `Could not understand TOKEN "${unknown}".`,
        `give ALL, or some of ${[...LEVELS.keys()].join(", ")}`,
      );
    const [address, name] = [args.value("address"), args.value("name")];
    if (address !== undefined && name !== undefined) throw usageError("give -address or -name, but not both");
    const type = (args.value("type") ?? "schedd").toLowerCase();
    const named = name === undefined ? `local ${type}` : `${type} ${name}`;
    const daemon = address === undefined ? named : `daemon at <${endpointOf(address)}>`;
    const answer = await (address === undefined ? ask(args, type, name) : askAt(args, address)).catch(
      (error: unknown) => {
        if (error instanceof UserError && /^(permission-denied|token-ended|bad-token)$/.test(error.code)) return error;
        throw error;
      },
    );
    const lines = (asked.length > 0 ? asked : ["WRITE"]).map((word) => report(args, word, daemon, answer));
    if (!args.has("quiet")) print((args.has("table") ? HEADING : "") + lines.map(({ text }) => text).join(""));
    return lines.every(({ isAllowed }) => isAllowed) ? 0 : 1;
  },
});

async function askAt(args: Arguments, address: string): Promise<Rights> {
  const session = new Session(args);
  for (const [type, adType] of Object.entries(AT_ADDRESS)) {
    const name = await nameAt(address, adType, session);
    if (name !== undefined) return ask(args, type, name);
  }
  const cure = "see the addresses with condor_status -any -af Name MyAddress, or name another pool with -pool";
  throw new UserError({ code: "no-such-machine", problem: `the pool has no daemon at ${address}`, cure });
}

async function ask(args: Arguments, type: string, name: string | undefined): Promise<Rights> {
  if (type === "master" || type === "startd") {
    const supervisors = new Supervisors(args.value("pool"));
    const { rights } = await supervisors.send(name, { kind: "ping", daemon: type });
    return rights ?? { identity: "", method: "", levels: [] };
  }
  const session = new Session(args);
  const request = { kind: "ping" } as const;
  return isManagerType(type) ? (await session.pool()).call(request) : (await session.queue(name)).call(request);
}

function report(
  args: Arguments,
  word: string,
  daemon: string,
  answer: Rights | UserError,
): { text: string; isAllowed: boolean } {
  const level = word.toUpperCase();
  if (answer instanceof UserError || !answer.levels.includes(STANDS_FOR[level] ?? level)) {
    const cause =
      answer instanceof UserError
        ? causeIn(answer)
        : `SECMAN:2010:Received "DENIED" from server for user ${answer.identity} using method ${answer.method}.`;
    const sentence = args.has("verbose")
      ? `${word} failed!\n${cause}\n\n`
      : `${word} failed!  Use -verbose for more information.\n`;
    return { text: args.has("table") ? word.padStart(20) + FAILED_ROW : sentence, isAllowed: false };
  }
  const { identity, method } = answer;
  if (args.has("table"))
    return {
      text: `${word.padStart(20)}${method.padStart(15)}        AES       AES    ALLOW ${identity}\n`,
      isAllowed: true,
    };
  if (!args.has("verbose"))
    return {
      text: `${word} command using (AES, AES, and ${method}) succeeded as ${identity} to ${daemon}.\n`,
      isAllowed: true,
    };
  const facts = {
    Destination: daemon,
    "Remote Version": CONDOR_VERSION_BANNER,
    "Local  Version": CONDOR_VERSION_BANNER,
    "Session ID": "none",
    Instruction: word,
    Command: LEVELS.get(level),
    Encryption: "AES",
    Integrity: "AES",
    "Authenticated using": method,
    "All authentication methods": method,
    "Remote Mapping": identity,
    Authorized: "TRUE",
  };
  const rows = Object.entries(facts).map(([name, value]) => `${`${name}:`.padEnd(29)}${value}\n`);
  return { text: `${rows.join("")}\n`, isAllowed: true };
}
