// Usage: node scripts/fuzz/run.js TARGET [--seconds N] [--seed S]
//
// A target is a file in this folder, which may import TypeScript from src/. It exports
//   seeds    well-formed inputs, as strings
//   fuzz     a function of one input; it may throw a UserError, and must be quick
//   tokens   optional: fragments worth splicing into inputs
// Any other exception, a slow input or a hang is a finding, and makes the exit status 1.
import { mkdirSync, readdirSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, join } from "node:path";
import { parseArgs } from "node:util";
import { createContext, Script } from "node:vm";
import { buildSync } from "esbuild";

const SLOW_CPU_MS = 250;
const HANG_MS = 20_000;
const MAX_INPUT_LENGTH = 200_000;
const MAX_CORPUS_SIZE = 2000;
const MAX_FINDINGS = 10;
const COMMON_TOKENS = Array.from("\0\t\n\r \"'\\#$=,:;()[]{}\u00a0\u201c\ufeffé🦅").concat(
  "-1 0 2147483648 9223372036854775808 1e999 __proto__ constructor".split(" "),
);

/** Mulberry32, giving whole numbers below `bound`. */
function seededRandom(seed) {
  let state = seed;
  return (bound) => {
    state = (state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(state ^ (state >>> 15), state | 1);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61);
    return ((mixed ^ (mixed >>> 14)) >>> 0) % bound;
  };
}

function loadTarget(name) {
  // Below the project, so that the bundle finds the libraries it leaves out.
  const folder = join(import.meta.dirname, "../../node_modules/.cache");
  const outfile = join(folder, `fuzz-${name}-${process.pid}.cjs`);
  mkdirSync(folder, { recursive: true });
  buildSync({
    entryPoints: [join(import.meta.dirname, `${name}.js`)],
    outfile,
    bundle: true,
    packages: "external",
    platform: "node",
    format: "cjs",
    define: { "import.meta.dirname": "__dirname", "import.meta.filename": "__filename" },
  });
  try {
    return createRequire(import.meta.url)(outfile);
  } finally {
    rmSync(outfile);
  }
}

function mutate(input, corpus, tokens, random) {
  const pick = (items) => items[random(items.length)];
  const sliceOf = (text) => {
    const start = random(text.length + 1);
    return text.slice(start, start + 1 + random(40));
  };
  const from = random(input.length + 1);
  const to = Math.min(input.length, from + random(12));
  const [before, middle, after] = [input.slice(0, from), input.slice(from, to), input.slice(to)];
  const times = () => 2 ** random(random(8) === 0 ? 15 : 4);
  const mutation = pick([
    () => before + after,
    () => before + pick(tokens) + after,
    () => before + pick(tokens) + middle + after,
    () => before + String.fromCharCode(random(128)) + middle + after,
    () => before + sliceOf(pick(corpus)) + after,
    () => before + middle.repeat(times()) + after,
    () => before + pick(tokens).repeat(times()) + middle + after,
    () => before + sliceOf(input) + middle + after,
    () => input + pick(tokens) + pick(corpus),
  ]);
  return mutation().slice(0, MAX_INPUT_LENGTH);
}

/** Gives a function that says how the target took an input: "accepted", "refused" or a finding. */
function judgeWith(target) {
  const context = createContext({ call: undefined });
  const script = new Script("call()");
  const attempt = (input) => {
    const before = process.cpuUsage();
    let outcome = "accepted";
    try {
      context.call = () => target.fuzz(input);
      script.runInContext(context, { timeout: HANG_MS });
    } catch (error) {
      outcome = error?.name === "UserError" ? "refused" : { finding: error?.stack ?? String(error) };
    }
    const { user, system } = process.cpuUsage(before);
    return { outcome, cpuMs: (user + system) / 1000 };
  };
  return (input) => {
    const first = attempt(input);
    if (first.outcome.finding || first.cpuMs < SLOW_CPU_MS) return first.outcome;
    // The first try may have paid for loading a library or for collecting garbage.
    const { outcome, cpuMs } = attempt(input);
    return cpuMs < SLOW_CPU_MS ? outcome : { finding: `slow input\n    took ${Math.round(cpuMs)} ms of CPU` };
  };
}

function campaign(target, seconds, random) {
  const judge = judgeWith(target);
  const corpus = [...target.seeds];
  const tokens = [...COMMON_TOKENS, ...(target.tokens ?? [])];
  const findings = new Set();
  const deadline = Date.now() + seconds * 1000;
  let [tried, accepted] = [0, 0];
  for (; Date.now() < deadline && findings.size < MAX_FINDINGS; tried++) {
    let input = target.seeds[tried];
    if (input === undefined) {
      input = corpus[random(random(2) === 0 ? target.seeds.length : corpus.length)];
      for (let rounds = 1 + random(3); rounds > 0; rounds--) input = mutate(input, corpus, tokens, random);
    }
    const outcome = judge(input);
    if (outcome === "accepted") {
      accepted++;
      const slot = Math.min(corpus.length, target.seeds.length + random(MAX_CORPUS_SIZE));
      if (input.length < 2000) corpus[slot] = input;
    } else if (outcome.finding) {
      const kind = outcome.finding.split("\n")[0].slice(0, 60);
      if (!findings.has(kind)) console.log(`${outcome.finding}\n  input: ${JSON.stringify(input)}\n`);
      findings.add(kind);
    }
  }
  return { tried, accepted, findings: findings.size };
}

function main() {
  const targets = readdirSync(import.meta.dirname)
    .map((file) => basename(file, ".js"))
    .filter((name) => name !== "run");
  const options = { seconds: { type: "string", default: "10" }, seed: { type: "string" } };
  const { values, positionals } = parseArgs({ options, allowPositionals: true, strict: false });
  const [name] = positionals;
  const seconds = Number(values.seconds);
  const seed = Number(values.seed ?? Date.now() % 1e9);
  const isKnown = Object.keys(values).every((option) => option in options);
  if (!isKnown || positionals.length !== 1 || !targets.includes(name) || !(seconds > 0) || !Number.isInteger(seed)) {
    console.error(`Usage: node scripts/fuzz/run.js ${targets.join("|")} [--seconds N] [--seed S]`);
    return 2;
  }
  const { tried, accepted, findings } = campaign(loadTarget(name), seconds, seededRandom(seed));
  console.log(`${name}: ${tried} inputs, ${accepted} accepted, ${findings} findings (--seed ${seed})`);
  return findings === 0 ? 0 : 1;
}

process.exitCode = main();
