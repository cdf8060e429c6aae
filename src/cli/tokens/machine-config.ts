import type { Answers } from "../../protocol/requests.ts";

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
