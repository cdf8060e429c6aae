import { UserError } from "../../base/errors.ts";
import { nearestName } from "../../base/names.ts";
import { defineCommand, print, usageError } from "../../client/command.ts";
import { POOL_OPTIONS, Session } from "../../client/connection.ts";
import { type AdRecord, ClassAd, parseAds } from "../../languages/classad/index.ts";
import { AD_TYPES } from "../../protocol/ad-types.ts";
import type { RequestOf } from "../../protocol/requests.ts";
import { readText } from "../listing/ad-files.ts";
import { counted } from "../orders/describe.ts";

/** The manager schedules between requests, so none may keep it long. */
const CHUNK_CHARACTERS = 256 * 1024;

export const command = defineCommand({
  summary: "Add ads to the pool, or remove them",
  operands: "[COMMAND [FILE]]",
  details:
    "COMMAND is UPDATE_<X>_AD or INVALIDATE_<X>_ADS, where <X> is STARTD, SCHEDD, MASTER, NEGOTIATOR, COLLECTOR, " +
    "SUBMITTOR and so on, or else UPDATE_AD_GENERIC or INVALIDATE_ADS_GENERIC. Without it each ad is listed under " +
    "its MyType. Without FILE, or with -, standard input is read. An invalidation removes the ad with the given " +
    "Name, or else all that meet its Requirements, until their next update; kuntur quarantine keeps a machine out.",
  options: {
    multiple: { help: "Blank lines separate ads; otherwise they are ignored", shortest: 1 },
    tcp: { help: "Changes nothing: every ad is acknowledged", shortest: 1 },
    udp: { help: "Changes nothing: every ad is acknowledged", shortest: 1 },
    ...POOL_OPTIONS,
  },
  async run(args) {
    const [name = "UPDATE_AD_GENERIC", file = "-", extra] = args.operands;
    if (extra !== undefined) throw usageError(`unexpected argument "${extra}"`);
    const action = adCommandNamed(name);
    const ads = readAds(file, args.has("multiple"));
    const requests = action.kind === "advertise" ? updatesOf(action, ads) : invalidationsOf(action, ads);
    const manager = await new Session(args).pool();
    for (const request of requests) await manager.call(request);
    const pool = args.value("pool") ?? manager.about.name;
    print(`Sent ${ads.length} of ${counted(ads.length, "ad")} to ${pool}.\n`);
    return 0;
  },
});

function readAds(file: string, areSeparate: boolean): ClassAd[] {
  const source = file === "-" ? "standard input" : file;
  const ads = parseAds(readText(file), "auto", source);
  if (ads.length === 0) throw badAd(`${source} is empty`, "write one NAME = VALUE on each line");
  if (areSeparate) return ads;
  const whole = new ClassAd();
  for (const ad of ads) whole.assign(ad.toRecord());
  return [whole];
}

function updatesOf(action: AdCommand, ads: readonly ClassAd[]): RequestOf<"advertise">[] {
  const chunks: RequestOf<"advertise">[] = [];
  let characters = 0;
  for (const [index, ad] of ads.entries()) {
    const type = typeOf(action, ad, "MyType");
    const record = namedRecord(ad, index);
    const size = JSON.stringify(record).length;
    const last = chunks.at(-1);
    if (last?.type === type && characters + size <= CHUNK_CHARACTERS) {
      last.ads.push(record);
      characters += size;
    } else {
      chunks.push({ kind: "advertise", type, ads: [record] });
      characters = size;
    }
  }
  return chunks;
}

function namedRecord(ad: ClassAd, index: number): AdRecord {
  const name = ad.string("Name") ?? ad.string("Machine");
  if (!name) throw badAd(`ad ${index + 1} has no Name, so none was sent`, 'add a line such as Name = "licences"');
  ad.setValue("Name", name);
  return ad.toRecord();
}

function invalidationsOf(action: AdCommand, queries: readonly ClassAd[]): RequestOf<"invalidate">[] {
  return queries.map((query, index) => {
    if (!query.has("Name") && !query.has("Requirements")) {
      throw badAd(`ad ${index + 1} does not say what to invalidate`, "give it a Name, or Requirements");
    }
    return { kind: "invalidate", type: typeOf(action, query, "TargetType"), query: query.toRecord() };
  });
}

function typeOf(action: AdCommand, ad: ClassAd, attribute: string): string {
  const type = action.type ?? ad.string(attribute);
  if (type) return type;
  throw badAd(`${attribute} not set in ad, aborting.`, `add a line such as ${attribute} = "Machine"`);
}

function badAd(problem: string, cure: string): UserError {
  return new UserError({ code: "bad-ad", problem, cure });
}

interface AdCommand {
  readonly kind: "advertise" | "invalidate";
  /** The `MyType` that it acts on. A generic command leaves that to each ad. */
  readonly type?: string;
}

function adCommandNamed(name: string): AdCommand {
  const commands = new Map<string, AdCommand>([
    ["UPDATE_AD_GENERIC", { kind: "advertise" }],
    ["INVALIDATE_ADS_GENERIC", { kind: "invalidate" }],
    ["UPDATE_STARTD_AD_WITH_ACK", { kind: "advertise", type: "Machine" }],
    ["UPDATE_OWN_SUBMITTOR_AD", { kind: "advertise", type: "Submitter" }],
  ]);
  for (const [word, type] of Object.entries(AD_TYPES)) {
    commands.set(`UPDATE_${word}_AD`, { kind: "advertise", type });
    commands.set(`INVALIDATE_${word}_ADS`, { kind: "invalidate", type });
  }
  const command = commands.get(name.toUpperCase());
  if (command) return command;
  const nearest = nearestName(name, commands.keys());
  const cure = nearest ? `did you mean ${nearest}?` : `use one of ${[...commands.keys()].sort().join(", ")}`;
  throw usageError(`Unknown command name ${name}`, cure);
}
