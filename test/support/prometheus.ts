import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "yaml";

export const ALERTS_FILE = join(import.meta.dirname, "../../deploy/prometheus/alerts.yaml");
export const alerts = parse(readFileSync(ALERTS_FILE, "utf8")).groups.flatMap(({ rules }) => rules);

export function promtool(words, input = "") {
  const { status, stdout, stderr } = spawnSync("promtool", words, { input, encoding: "utf8" });
  return { status, said: stdout + stderr };
}
