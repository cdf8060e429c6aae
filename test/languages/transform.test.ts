import { expect, test } from "vitest";
import { ClassAd, exprField, printExpr, SYSTEM_ENVIRONMENT } from "../../src/languages/classad/index.ts";
import { configFromText } from "../../src/languages/config/index.ts";
import { applyTransform, knobsReadBy, parseTransform } from "../../src/languages/transform/index.ts";

const JOB = { Owner: "ann", N: 3, ResourceA: 1, ResourceB: 2, Sum: exprField("N + 1"), Sly: "$(LIMIT)" };
const SITE = configFromText("LIMIT = $(BASE)0\nBASE = 4\nQUOTA_ann = 7");

function changes(text) {
  const ad = new ClassAd(ClassAd.fromRecord(JOB));
  const knobs = new Map(knobsReadBy(text, SITE));
  applyTransform(parseTransform({ file: "T", text }), ad, {
    env: SYSTEM_ENVIRONMENT,
    knobs,
    isFixed: (name) => name === "Owner",
  });
  return Object.keys(ad.ownRecord())
    .map((name) => `${name}=${printExpr(ad.get(name))}`)
    .join("; ");
}

test.each([
  ["SET A N * 2\nevalset B = N * 2", "A=N * 2; B=6"],
  ["DEFAULT N 9\nDELETE Sum\nDEFAULT Sum 1\nDEFAULT New 2", "Sum=1; New=2"],
  ["SET N 1\nREQUIREMENTS N > 2", "N=1"],
  ["REQUIREMENTS Absent > 2\nSET A 1", ""],
  ["COPY Sum A\nRENAME N M\nCOPY Absent B", "A=N + 1; N=undefined; M=3"],
  ["COPY /^resource(.+)/ Old\\1", "OldA=1; OldB=2"],
  ["RENAME /ResourceA/ Z\\0\nDELETE /^(ResourceB|Owner)$/", "ResourceA=undefined; ZResourceA=1; ResourceB=undefined"],
  ["x = 1\nSET A $(x)\nx = $(x)2\nSET B $(x)", "A=1; B=12"],
  ['SET A "$(MY.Owner) $(MY.Sum) $INT(MY.Sum) $STRING(MY.Owner) $(MY.Absent:none)"', 'A="ann N + 1 4 ann none"'],
  ["EVALMACRO big N > 2\nif $(big)\nSET A 1\nelse\nSET A 2\nendif\nif defined MY.Absent\nSET B 1\nendif", "A=1"],
  ["SET A $(LIMIT)\nSET B $(QUOTA_$(MY.Owner))", "A=40; B=7"],
  ['SET A "$(MY.Sly)"\nSET B $(LIMIT)', 'A="$(LIMIT)"; B=40'],
])("%j gives %s", (text, expected) => {
  expect(changes(text)).toBe(expected);
});

test.each([
  ["if false\nSET A 1 +\nendif", /^T:2: /],
  ["SET A", "SET has the wrong number of operands"],
  ["STE A 1", "cannot make sense"],
  ["DELETE /(/", "not a valid regular expression"],
  ["if defined X\nSET A 1", "has no endif"],
  ["if N > 2\nendif", "not a valid if condition"],
  ["[ copy_A = B; ]", "double quotes"],
])("%j is refused before any job meets it", (text, message) => {
  expect(() => parseTransform({ file: "T", text })).toThrow(message);
});
