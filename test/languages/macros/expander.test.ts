import fc from "fast-check";
import { expect, test } from "vitest";
import { parseTemplate, printTemplate } from "../../../src/languages/macros/expander.ts";
import { Expander } from "../../../src/languages/macros/index.ts";

function expanderOf(macros: Record<string, string>, random = 0): Expander {
  const variables = new Map(Object.entries({ SITE: "north", NESTED: "$(n)", LOOP: "$ENV(LOOP)" }));
  return new Expander({
    lookup: (key) => (Object.hasOwn(macros, key) ? macros[key] : undefined),
    environment: (name) => variables.get(name),
    random: () => random,
    workingDirectory: "/home/ana",
  });
}

const MACROS = {
  n: "3",
  sum: "$(n) + 4",
  half: "5 / 2.0",
  empty: "",
  kind: "big",
  limit_big: "64",
  sizes: "small, extra large",
  word: "scheduler",
  joined: 'strcat("a", "b")',
  path: "/srv/runs/day 1/out.tar.gz",
  quoted: "'a b'",
};

test.each([
  ["$(N)$(absent)$(Sum)", "33 + 4"],
  ["$(absent:x y) $(empty:e) $(n:no) $(absent:$(gone:$(n)))", "x y e 3 3"],
  ["$(limit_$(kind))", "64"],
  ["$(DOLLAR)(n) $$(Memory) $$([$(n) + 1]) $$$(n)", "$(n) $$(Memory) $$([3 + 1]) $$3"],
  ["$n ${n} $( n ) $(n $int(n) $(absent:a-b)", "$n ${n} $( n ) $(n $int(n) $(absent:a-b)"],
  ["$(__proto__)$(constructor)", ""],
  ["$ENV(SITE) $ENV(site) $ENV(UNSET:other) $ENV(NESTED)", "north UNDEFINED other 3"],
  ["$INT(sum) $INT(half) $INT(2 * (1 + $(n))) $INT(9007199254740993)", "7 2 8 9007199254740993"],
  ["$INT(n,%03d)|$INT(n,%-3d)|$INT(255,%#X)|$INT(-3,n=%+d%%)", "003|3  |0XFF|n=-3%"],
  ["$REAL(half) $REAL(half,%.2f) $REAL(half,%.0f) $REAL(half,%e) $REAL(1e-5)", "2.5 2.50 2.0 2.500000e+00 1E-05"],
  ["$STRING(joined) $STRING(sizes) $STRING(joined,<%3s>)", "ab small, extra large < ab>"],
  ["$EVAL(sum) $EVAL(joined) $EVAL(1 > 2) $EVAL(absent)", "7 ab false undefined"],
  ["$CHOICE(1, sizes)|$CHOICE(n, a, b, c, d)", "extra large|d"],
  ["$SUBSTR(word, 5) $SUBSTR(word, 0, -4) $SUBSTR(word, -2, 1) <$SUBSTR(word, 7, -5)>", "uler sched e <>"],
  ["$Fp(path)|$Fd(path)|$Fddb(path)|$Fn(path)|$Fxb(path)", "/srv/runs/day 1/|day 1/|runs/day 1|out.tar|gz"],
  ["$Fq(quoted) $Fqanx(path) $Ff(word) $Fw(a/b)", `"a b" 'out.tar.gz' /home/ana/scheduler a\\b`],
  ["$DIRNAME(a/b.c) $BASENAME(path) $BASENAME(path, .tar.gz)", "a/ out.tar.gz out"],
])("%s expands to %s", (text, expected) => {
  expect(expanderOf(MACROS).expand(text)).toBe(expected);
});

test("random macros reach both ends of their range", () => {
  const text = "$RANDOM_INTEGER(-4, 9, 4) $RANDOM_CHOICE(a, b, c)";
  expect(expanderOf({}, 0).expand(text)).toBe("-4 a");
  expect(expanderOf({}, 0.999).expand(text)).toBe("8 c");
});

test.each([
  ["$INT(word)", "does not evaluate to a number"],
  ["$INT(n,%s)", "not a valid format"],
  ["$CHOICE(2, sizes)", "out of range"],
  ["$SUBSTR(word)", "no start"],
  ["$RANDOM_INTEGER(2, 1)", "range is not valid"],
  ["$ENV(LOOP)", "more than 200 deep"],
])("%s is refused at its line", (text, problem) => {
  expect(() => expanderOf(MACROS).expand(text, { file: "f", line: 7 })).toThrow(new RegExp(`^f:7: .*${problem}`));
});

test("a changed macro shows in the next expansion of the same text", () => {
  const macros = { process: "0" };
  const expander = expanderOf(macros);
  expect(expander.expand("out.$(Process)")).toBe("out.0");
  macros.process = "1";
  expect(expander.expand("out.$(Process)")).toBe("out.1");
});

test("a circle is named, and leaves the expander usable", () => {
  const expander = expanderOf({ a: "$(b)", b: "$INT(a)", c: "$(d)", d: "1" });
  expect(() => expander.macro("a")).toThrow("$(A) -> $(B) -> $(A)");
  expect(expander.macro("c")).toBe("1");
});

test.each([
  ["", "steps"],
  ["x".repeat(1000), "characters"],
])("macros that double at each level stop at a limit (%#)", (seed, limit) => {
  const levels = Array.from({ length: 60 }, (_, level) => [`m${level + 1}`, `$(m${level})$(m${level})`]);
  expect(() => expanderOf({ m0: seed, ...Object.fromEntries(levels) }).macro("m60")).toThrow(limit);
});

test("only mentions of the macro itself are replaced when it is defined", () => {
  const expander = expanderOf({ a: "$(n)/old.txt", n: "3" });
  const resolved = expander.resolveSelf("$(a) $(n) $(x:$(a)) $Fn(a) $$(a)", (key) => key === "a");
  expect(resolved).toBe("$(n)/old.txt $(n) $(x:$(n)/old.txt) old $$(a)");
});

test("parsing a value loses none of its text", () => {
  const texts = fc.string({
    unit: fc.constantFrom("$(", "$", "$INT(", "$ENV(", "(", ")", ":", "a", "-", " "),
    maxLength: 30,
  });
  fc.assert(
    fc.property(texts, (text) => {
      expect(printTemplate(parseTemplate(text))).toBe(text);
    }),
    { seed: 1, numRuns: 1000 },
  );
});
