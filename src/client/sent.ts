import { type ErrorInfo, UserError } from "../base/errors.ts";
import { encodeBytes } from "../languages/classad/index.ts";
import type { Submission as Sent } from "../protocol/http/index.ts";
import type { Submission } from "./submission.ts";

const ITEMS_FILE = "the-items";

/** A submission that has come over HTTP. It reads no file, runs no command and sees no environment. */
export function sentSubmission({ description, items, count }: Sent, account: string): Submission {
  const text =
    typeof description === "string"
      ? description.replace(/^\uFEFF/, "").replace(/\r\r?\n|\r/g, "\n")
      : Object.entries(description)
          .map(([name, value]) => `${name} = ${value}\n`)
          .join("");
  const [first = "Item", ...others] = new Set(items?.flatMap((item) => Object.keys(item)));
  // With two at least, each row has a separator, and so one with only an empty value still counts.
  const variables = [first, ...(others.length > 0 ? others : [first])];
  const rowOf = (item: NonNullable<Sent["items"]>[number]): string =>
    `${variables.map((name) => (Object.hasOwn(item, name) ? item[name] : "")).join("\x1f")}\n`;
  const read = (path: string): Uint8Array =>
    items && path === ITEMS_FILE ? encodeBytes(items.map(rowOf).join("")) : refuse();
  return {
    from: { text, name: "description" },
    queue: items ? `${count ?? 1} ${variables.join(",")}, from ${ITEMS_FILE}` : count?.toString(),
    confinement: { host: { read, run: refuse, write: refuse }, submitter: { account, environment: {} } },
  };
}

export function environmentWarnings({ from }: Submission): ErrorInfo[] {
  const asks = "text" in from && /^\s*get_?env\s*=\s*(?!false\b|0\b)\S|^[^#\n]*\$ENV\(/im.test(from.text);
  const problem = "getenv and $ENV() find nothing, since a description that is sent over HTTP has no environment";
  return asks ? [{ code: "no-environment", problem, cure: "give the values in the description" }] : [];
}

function refuse(): never {
  throw new UserError({
    code: "no-host",
    problem: "a description that is sent over HTTP cannot read files or run commands",
    cure: "put their text in the description, and send rows as `items`",
  });
}
