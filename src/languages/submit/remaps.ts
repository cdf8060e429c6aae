import { UserError } from "../../base/errors.ts";

const ENTRY = /(?:\\.|[^;])+/gs;
const PAIR = /^((?:\\.|[^=\\])*)=(.*)$/s;

/** Reads `name = new name; ...`, as in TransferOutputRemaps. A backslash makes a following `=` or `;` literal. */
export function parseRemaps(text: string): [string, string][] {
  return (text.match(ENTRY) ?? []).filter((entry) => entry.trim() !== "").map(parseRemap);
}

function parseRemap(entry: string): [string, string] {
  const [from, to] = (PAIR.exec(entry) ?? []).slice(1).map((name) => name.trim().replace(/\\([=;\\ ])/g, "$1"));
  if (from && to) return [from, to];
  throw new UserError({
    code: "bad-remap",
    problem: `the remap "${entry.trim()}" is not of the form NAME = NEW NAME`,
    cure: 'write, for example, transfer_output_remaps = "out.dat = results/1.dat; fit.png = plots/1.png"',
  });
}
