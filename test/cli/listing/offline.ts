import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";

const KUNTUR = resolve("bin/kuntur");

export type Attributes = Record<string, string | number | boolean>;

/** Ads in the long form. A value is the text of an expression, so a string brings its own quotes. */
export function adsText(ads: Attributes[]): string {
  const lines = (ad: Attributes) => Object.entries(ad).map(([name, value]) => `${name} = ${value}\n`);
  return ads.map((ad) => `${lines(ad).join("")}\n`).join("");
}

/** Runs a subcommand in a folder that holds these files, with a configuration that names no running pool. */
export function runOffline(words: string[], files: Record<string, string> = {}, input = "") {
  const cwd = mkdtempSync(join(tmpdir(), "kuntur-listing-"));
  try {
    for (const [name, text] of Object.entries({ config: "", ...files })) writeFileSync(join(cwd, name), text);
    const env = { PATH: process.env.PATH, HOME: cwd, TZ: "UTC", CONDOR_CONFIG: join(cwd, "config") };
    const { status, stdout, stderr } = spawnSync(process.execPath, [KUNTUR, ...words], { cwd, env, input });
    return { status, stdout: stdout.toString(), stderr: stderr.toString(), bytes: stdout };
  } finally {
    rmSync(cwd, { recursive: true });
  }
}

/** The lines that are not blank, each with single spaces between its words. */
export function squeezed(text: string): string[] {
  return text.split("\n").flatMap((line) => line.trim().replace(/ +/g, " ") || []);
}
