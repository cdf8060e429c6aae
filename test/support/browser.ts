import { existsSync } from "node:fs";
import { join } from "node:path";
import { chromium } from "playwright-core";

export const CHROMIUM = (process.env.PATH ?? "")
  .split(":")
  .map((folder) => join(folder, "chromium"))
  .find(existsSync);

/** Without these, Chromium calls its makers. */
const QUIET = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

export function launchBrowser() {
  return chromium.launch({ executablePath: CHROMIUM, args: QUIET });
}

export async function signInLink(pool, options = {}) {
  return (await pool.output(["console"], options)).match(/http\S+/)[0];
}
