import { expect, test } from "vitest";
import { evaluate, parseExpr } from "../../../src/languages/classad/index.ts";
import { adOf, environment, testValues } from "./helpers.ts";

process.env.TZ = "UTC";

testValues(
  "a call is an error if its name is unknown or its arguments do not fit",
  `nothing(1) → error
  constructor(1) → error
  size("a", "b") → error
  IFTHENELSE(0, 1 / 0, "no") → "no"
  versiongt("2", "1") → error`,
);

testValues(
  "conversions read numbers as C does",
  `int("17 apples") → 17
  int(-2.9) → -2
  int("apples") → error
  int(Nope) → undefined
  real("0x1.8p1") → 3.0
  real("-inf") → real("-INF")
  bool("True") → true
  bool("maybe") → undefined
  string(0.5) → "5.000000000000000E-01"
  string({1, "x"}) → "{ 1,\\"x\\" }"
  isInteger(9007199254740999) && isReal(1.0) && isList({}) && isClassAd([]) && !isBoolean(1) → true`,
);

testValues(
  "numbers round, quantize and summarize",
  `round(4.5) + round(5.5) → 10
  floor(-1.5) → -2
  ceiling(Nope) → error
  pow(3, 4) → 81
  pow(4, -1) → 0.25
  quantize(1025, 512) → 1536
  quantize(1.1, 0.5) → 1.5
  quantize(20, {4, 16, 64}) → 64
  quantize(70, {4, 16, 64}) → 128
  random(8) → 6
  random() → 0.75
  sum({1, Nope, 2.5}) → 3.5
  avg({1, 2}) → 1.5
  min({3, 4.0}) → 3.0
  max({}) → undefined
  max({1, "2"}) → error`,
);

testValues(
  "lists are searched item by item",
  `member("B", {"a", "b"}) → true
  identicalMember("B", {"a", "b"}) → false
  member(Nope, {1}) → undefined
  anyCompare(">", {1, 9}, 5) → true
  allCompare(">", {1, 9}, 5) → false
  allCompare("~", {1}, 5) → error`,
);

testValues(
  "strings are bytes",
  `size("añejo") → 6
  substr("añejo", 3, -1) → "ej"
  strcat(substr("añejo", 0, 2), substr("añejo", 2)) → "añejo"
  size(substr("añejo", 0, 2)) → 2
  toUpper("añejo") → "AñEJO"
  strcat("n", 1, true) → "n1true"
  strcat("n", Nope) → undefined
  join("/", {"x", Nope, 2}) → "x/2"
  strcmp("B", "a") → -1
  stricmp("B", "a") → 1
  split("x  y,,z") → { "x","y","","z" }
  splitUserName("ann") → { "ann","" }
  splitSlotName("slot2@host") → { "slot2","host" }`,
);

testValues(
  "string lists are split at commas and blanks",
  `stringListSize("x, y z,,") → 3
  stringListSum("4:5", ":") → 9
  stringListAvg("4,5") → 4
  stringListAvg("4,5.0") → 4.5
  stringListMax("-4,-5") → -4
  stringListMin("") → undefined
  stringListMember("Y", "x,y") → false
  stringListIMember("Y", "x,y") → true
  stringListMember("x", Nope) → false
  stringListsIntersect("x,y", "z y") → true
  stringListSubsetMatch("x,y", "y,z,x") → true
  stringListISubsetMatch("X,w", "y,z,x") → false`,
);

testValues(
  "versions order by their numbers",
  `versionLT("23.9.6", "23.10.1") → true
  versionGE("1.010", "1.09") → false
  versionEQ("1.0", "1.00") → false
  versioncmp("000", "00") < 0 && versioncmp("09", "0") < 0 → true
  version_in_range("4.12", "4.9", "5") → true`,
);

testValues(
  "times are formatted and parsed",
  `time() → 1700000000
  formatTime() → "Tue Nov 14 22:13:20 2023"
  formatTime(1672531199, "%G-W%V %U %j %-m/%e %I%p %z %%") → "2022-W52 52 365 12/31 11PM +0000 %"
  interval(93784) → "1+02:03:04"
  interval(75) → "1:15"
  int(absTime("2001-09-09T03:46:40+02:00")) → 1000000000
  absTime(0, -19800) → absTime("1969-12-31T18:30:00-05:30")
  int(relTime("2d3h")) → 183600
  relTime(-3725) → relTime("-01:02:05")`,
);

testValues(
  "environments convert and merge",
  `envV1ToV2("B=two words;A=1") → "A=1 B=two' 'words"
  mergeEnvironment("A=1 B='x y'", Nope, "A=2") → "A=2 B=x' 'y"
  mergeEnvironment("A='open") → error
  userHome("ann", "/tmp") → "/tmp"
  userMap("none", "ann", "x", "nobody") → "nobody"`,
);

testValues(
  "expressions can be inspected and evaluated elsewhere",
  `eval(strcat("Slot", 1 + 1)) → "busy"
  eval("1 +") → error
  unparse(Fast) → "Speed > Floor"
  unparse(Nope) → ""
  unresolved(Fast) → "Speed"
  unresolved(Fast, "^sp") → true
  countMatches(Fast, Cards) → 1
  countMatches(Fast, Nope) → 0
  evalInEachContext(Speed + Floor, Cards) → { 8,14 }`,
  adOf('[Slot2 = "busy"; Floor = 5; Fast = Speed > Floor; Cards = {[Speed = 3], [Speed = 9]}]'),
);

test("debug() reports to the environment", () => {
  const messages: string[] = [];
  const tracing = { ...environment, trace: (message: string) => messages.push(message) };
  expect(evaluate(parseExpr("debug(2 + 3) * 2"), undefined, undefined, tracing)).toBe(10);
  expect(messages).toEqual(["2 + 3 --> 5"]);
});

testValues(
  "times come apart into their fields",
  `splitTime(86400 * 40 + 3661) → [ Day = 10; Type = "AbsoluteTime"; Year = 1970; Hours = 1; Month = 2; Offset = 0; Minutes = 1; Seconds = 1 ]
  splitTime(absTime("2020-02-03T04:05:06+02:00")).Hours → 4
  splitTime(relTime(-3661.5)) → [ Days = 0; Type = "RelativeTime"; Hours = -1; Minutes = 1; Seconds = 1.5 ]
  splitTime("noon") → error
  splitTime(Nope) → undefined
  getHours(absTime("2020-02-03T04:05:06+02:00")) → 2
  getDayOfYear(absTime("2020-02-03T04:05:06Z")) → 33
  getSeconds(relTime(-61.5)) → -1
  getDays(currentTime()) → error
  getYear(0) → error
  getYear(currentTime()) → 2023
  int(dayTime()) + int(timeZoneOffset()) → 80000`,
);

testValues(
  "a bare name in a nested ad reaches the target only where that ad is a context",
  `Card.Bare → undefined
  Card.Named → 5
  Card.Outer → 5
  [Inline = Theirs].Inline → undefined
  {Theirs}[0] → 5
  countMatches(Small, {Card}) → 1
  countMatches(Speed > Floor, TARGET.Cards) → 1`,
  adOf(`[Floor = 2; Via = Theirs; Small = Speed < Theirs;
    Card = [Speed = 1; Bare = Theirs; Named = TARGET.Theirs; Outer = Via]]`),
  adOf("[Theirs = 5; Cards = {[Speed = 1], [Speed = 3]}]"),
);
