import { UserError } from "../../base/errors.ts";
import { type Connection, openConnection } from "../../client/connection.ts";
import { standingOf } from "../../core/tokens.ts";
import type { Config } from "../../languages/config/index.ts";
import { dialManagerWith } from "../../net/reach.ts";
import { hasJoined, readMachineToken, type TokenSource } from "../../net/token-files.ts";
import { JOINED_ALREADY } from "../../protocol/link.ts";
import type { Answers, PoolRequest } from "../../protocol/requests.ts";
import { parseToken, TokenKey } from "../../protocol/token.ts";
import { checkedName } from "./options.ts";

const TIMEOUT_MS = 5000;

export interface Enrolment {
  readonly key: TokenKey;
  readonly enrolled: Answers["enrol"];
  readonly isNew: boolean;
}

/** Gets this machine a token in its own name, unless it is the one that has that name already. */
export async function enrol(config: Config, invitation: TokenSource, managers: readonly string[]): Promise<Enrolment> {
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
export function configForJoined(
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
