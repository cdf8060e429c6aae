import assert from "node:assert/strict";
import {
  adWriter,
  ClassAd,
  evaluate,
  fromField,
  parseAds,
  parseExpr,
  printExpr,
  printValue,
  referencesOf,
  toField,
} from "../../src/languages/classad/index.ts";

export const seeds = [
  '(TARGET.Arch == "X86_64") && (Memory >= RequestMemory * 1.5) || Missing =?= undefined',
  "ifThenElse(Cpus > 1, quantize(Memory, {128, 512}), pow(2, 62) * 4 >>> 3) ?: -1",
  'strcat(substr(Name, 1, -2), toUpper("é"), join(",", split("a b,c")), 2.5e-7)',
  'regexp("^(?i)(a+)+\\\\1[[:alpha:]]{2,3}(?<=b)$", Name) ? replaceall("(.)", Name, "\\\\1\\\\1") : Loop',
  "[a = 1; b = {a, [c = parent.a]}; d = b[1].c + sum(Cards.Cap)].d",
  'countMatches(Cap > 7, Cards) + size(evalInEachContext(eval("Cap"), Cards)) + size(unresolved(Loop))',
  'formatTime(time(), "%c %j") == interval(90061) || absTime("2024-03-05T10:03:09+01:00") - relTime("1+02:03") > 0',
  'stringListMember("a", "a,b") && versionGE("1.10", "1.9") && mergeEnvironment("A=1 B=\'x y\'", envV1ToV2("C=2"))',
  'Name = "slot1"\nCpus = 4\nStart = Cpus > 2\n\nName = "C:\\dir\\"\n',
  "{ [ a = 1; 'b c' = \"\\303\\251\\n\" ], [ d = {1.5, error} ] }",
  '[{"a": 1, "b": [2.5, null, {"c": "\\/Expr(a + 1)\\/"}], "d": "\\u00e9"}]',
  '<classads><c><a n="a"><i>1</i></a><a n="b"><l><s>x&amp;</s><b v="t"/><e>a &lt; 2</e></l></a></c></classads>',
];

export const tokens = `&& || ?: =?= + - * / ! . MY. TARGET. Loop Name Cards undefined error strcat( eval( string(
  (?: (?= *+ {999} | <l> </l> <c>`.split(/\s+/);

const environment = { nowSeconds: () => 1_700_000_000, random: () => 0.5 };
const [job, slot] = parseAds(
  `[RequestMemory = 512; Loop = Loop + 1; Name = "${"a".repeat(40)}!"]
   [Arch = "X86_64"; Memory = 4096; Cpus = 8; Cards = {[Cap = 7.5], [Cap = 8.6]}]`,
  "new",
);

function checkExpression(text, syntax) {
  const expr = parseExpr(text, syntax);
  printExpr(expr, syntax);
  referencesOf(expr);
  const value = printValue(evaluate(expr, job, slot, environment), "new");
  const field = toField(expr);
  const stored = fromField(JSON.parse(JSON.stringify(field)));
  assert.equal(printValue(evaluate(stored, job, slot, environment), "new"), value);
}

function checkAds(text) {
  const ads = parseAds(text, "auto");
  for (const ad of ads) assert.equal(ClassAd.fromRecord(ad.toRecord()).names().length, ad.names().length);
  for (const format of ["long", "new", "json", "xml"]) {
    const writer = adWriter(format);
    for (const ad of ads) writer.ad(ad);
  }
}

/** An input is accepted if any of the readers takes it. */
export function fuzz(input) {
  const checks = [() => checkExpression(input, "old"), () => checkExpression(input, "new"), () => checkAds(input)];
  const refusals = [];
  for (const check of checks) {
    try {
      check();
    } catch (error) {
      if (error.name !== "UserError") throw error;
      refusals.push(error);
    }
  }
  if (refusals.length === checks.length) throw refusals[0];
}
