/** Turns `s3://` and `gs://` URLs into signed `https` ones (AWS Signature Version 4), so that the keys stay at the access point. */
import { createHash, createHmac } from "node:crypto";
import { closeSync, constants } from "node:fs";
import { UserError } from "../../base/errors.ts";
import { open, piecesOf } from "../disk.ts";
import type { Verdict } from "../messages.ts";
import type { Plan } from "../plan.ts";
import { FileProblem, holdFor } from "../problems.ts";
import { type Action, escaped, isS3, unescaped, withoutSecrets } from "./url.ts";

const VERBS = { download: "GET", upload: "PUT", delete: "DELETE" };
/** All of a transfer's URLs are signed as it begins. */
const LIFETIME_SECONDS = 86_400;
const CLOCK_SKEW_MS = 60_000;
const MAX_KEY_BYTES = 16_384;

export interface S3Keys {
  readonly keyId: string;
  readonly secret: string;
  readonly token?: string;
  readonly region?: string;
}

export function signUrls(plan: Plan, action: Action, urls: readonly string[]): Verdict {
  const { keyId, secret, token, region } = plan.s3Terms();
  if (!keyId || !secret)
    throw mistake("an S3 URL needs two keys", "set aws_access_key_id_file and aws_secret_access_key_file");
  const isAllowed = allowanceOf(plan, action);
  const stranger = urls.find((url) => !isS3(url) || !isAllowed(url));
  if (stranger !== undefined)
    throw mistake(`${withoutSecrets(stranger)} is not among the job's URLs`, "release the job");
  let path = keyId;
  const read = (file: string): string => readKey(plan, (path = file));
  let keys: S3Keys;
  try {
    keys = { keyId: read(keyId), secret: read(secret), token: token && read(token), region };
  } catch (error) {
    return { hold: holdFor(action === "download" ? "readInput" : "readKey", path, error) };
  }
  return { urls: urls.map((url) => presigned(url, VERBS[action], keys, Date.now() - CLOCK_SKEW_MS)) };
}

/** A machine gets signatures only for what the job's ad has it fetch or send. */
function allowanceOf(plan: Plan, action: Action): (url: string) => boolean {
  const { remaps = [], streams = [], destination = [] } = (action === "upload" && plan.urlRouting()) || {};
  const files = new Set(action === "download" ? plan.inputs().map(({ path }) => path) : []);
  const folders = [[...remaps, ...streams].map(([, to]) => to), destination, plan.checkpointUrl() ?? []].flat();
  return (url) =>
    files.has(url) || folders.some((top) => url === top || url.startsWith(top.endsWith("/") ? top : `${top}/`));
}

function readKey(plan: Plan, path: string): string {
  plan.guard?.check(path);
  const file = open(path, constants.O_RDONLY | constants.O_NONBLOCK);
  try {
    const key = Buffer.concat([...piecesOf(file, 0, MAX_KEY_BYTES)])
      .toString()
      .trim();
    if (/^\S+$/.test(key)) return key;
    throw new FileProblem("EINVAL", "It does not hold one key", "put the key in it, and nothing else");
  } finally {
    closeSync(file);
  }
}

export function presigned(url: string, verb: string, keys: S3Keys, atMs: number): string {
  const { host, path, region } = placeOf(url, keys.region);
  const time = new Date(atMs).toISOString().replace(/[-:]|\.\d+/g, "");
  const scope = [time.slice(0, 8), region, "s3", "aws4_request"];
  const query = Object.entries({
    Algorithm: "AWS4-HMAC-SHA256",
    Credential: [keys.keyId, ...scope].join("/"),
    Date: time,
    Expires: String(LIFETIME_SECONDS),
    "Security-Token": keys.token,
    SignedHeaders: "host",
  })
    .flatMap(([name, value]) => (value ? `X-Amz-${name}=${encoded(value)}` : []))
    .join("&");
  const request = [verb, path, query, `host:${host}`, "", "host", "UNSIGNED-PAYLOAD"].join("\n");
  const text = ["AWS4-HMAC-SHA256", time, scope.join("/"), createHash("sha256").update(request).digest("hex")];
  const signature = [...scope, text.join("\n")].reduce<Buffer>(
    (key, part) => createHmac("sha256", key).update(part).digest(),
    Buffer.from(`AWS4${keys.secret}`),
  );
  return `https://${host}${path}?${query}&X-Amz-Signature=${signature.toString("hex")}`;
}

/** A name without a dot or a port is that of one of Amazon's buckets. Any other is a server's. */
function placeOf(url: string, wantedRegion: string | undefined): Record<"host" | "path" | "region", string> {
  const [, name, key = ""] =
    /^s3:\/\/([\w.:[\]-]+)\/(.+)$/is.exec(url.replace(/^gs:\/\//i, "s3://storage.googleapis.com/")) ?? [];
  const parts = unescaped(key).split("/");
  if (!name || !URL.canParse(`https://${name}`) || parts.some((part) => part === "." || part === ".."))
    throw mistake(`${withoutSecrets(url)} names no object`, "write s3://BUCKET/KEY or s3://HOST/BUCKET/KEY");
  if (wantedRegion && !/^[\w-]+$/.test(wantedRegion))
    throw mistake(`${wantedRegion} is no region`, "correct aws_region");
  const path = `/${parts.map(encoded).join("/")}`;
  const region = /(?:^|\.)s3\.(?:dualstack\.)?([\w-]+)\.amazonaws\.com$/.exec(name)?.[1] || wantedRegion || "us-east-1";
  if (/[.:]/.test(name)) return { host: new URL(`https://${name}`).host, path, region };
  const amazon = wantedRegion ? `s3.${wantedRegion}.amazonaws.com` : "s3.amazonaws.com";
  // Old buckets have names that no host can have.
  return /[A-Z_]/.test(name)
    ? { host: amazon, path: `/${name}${path}`, region }
    : { host: `${name}.${amazon}`, path, region };
}

function encoded(text: string): string {
  return escaped(text).replace(/[!*'()]/g, (sign) => `%${sign.charCodeAt(0).toString(16).toUpperCase()}`);
}

function mistake(problem: string, cure: string): UserError {
  return new UserError({ code: "bad-transfer", problem, cure });
}
