import { adOf, testValues } from "./helpers.ts";

testValues(
  "integers have 64 bits, wrap around and divide towards zero",
  `-9 / 4 → -2
  -9 % 4 → -1
  9007199254740991 + 2 → 9007199254740993
  9007199254740995 - 10 → 9007199254740985
  4611686018427387904 * 2 → -9223372036854775808
  -9223372036854775807 - 3 → 9223372036854775806
  9007199254740995 > 9007199254740994 → true
  9007199254740995 - 9007199254740994 is 1 → true
  3 << 40 → 3298534883328
  -2 >>> 62 → 3
  -9 >> 70 → -1
  ~12 & 255 | 1 ^ 3 → 243
  5 / 0 → error
  5 % 0 → error`,
);

testValues(
  "reals stay apart from integers and print as HTCondor's do",
  `3 * 1.0 → 3.0
  3 is 3.0 → false
  3 == 3.0 → true
  0.7 + 0.1 → 0.7999999999999999
  2e-7 → 2E-07
  -3e20 → -3E+20
  4503599627370496.5 - 4503599627370000 → 496.0
  1000000000000002.5 → 1000000000000002.0
  2.0 / 0 → error
  -2.0 / 0 → real("-INF")
  2.5 % 2 → error`,
);

testValues(
  "booleans count as numbers in arithmetic only",
  `true * 6 + false → 6
  true > 0.5 → true
  -true → error
  true | false → error
  !3 → false`,
);

testValues(
  "logic squashes undefined where it can, but never an error",
  `Nope && false → false
  Nope || 1 → true
  Nope || false → undefined
  false && error → false
  Nope && error → error
  error || true → error
  "text" && true → error
  Nope ? 1 : 2 → undefined
  Nope + "text" → undefined
  Nope < error → error`,
);

testValues(
  "== ignores ASCII case and =?= does not",
  `"Node" == "nODE" → true
  "Node" =?= "nODE" → false
  "ñ" == "Ñ" → false
  "a" < "B" → true
  "\uffee" < "🦅" → true
  "1" == 1 → error
  Nope =!= undefined → false
  {} is {} → error`,
);

testValues(
  "?: binds tightly, unless written with a space",
  `Nope ?: Neither ?: 4 → 4
  false ?: 4 → false
  error ?: 4 → error
  2 ?: 5 * 10 → 20
  1 + Nope ?: 5 → 6
  2 ? : 5 * 10 → 2`,
);

testValues(
  "times add, scale and compare",
  `absTime(100, 0) + relTime(20) → absTime("1970-01-01T00:02:00-00:00")
  absTime(4000, 0) - absTime(0, 7200) → relTime("01:06:40")
  relTime(45) * 4 → relTime("03:00")
  relTime(45) < relTime(46) → true
  relTime(45) + 1 → error`,
);

testValues(
  "a bare name is sought in MY, then in TARGET, and following it swaps the two",
  `Size → 1
  TARGET.size → 2
  Extra → 30
  MY.Extra → undefined
  Back → 1
  TARGET.Own → 2
  Items[1] → 2
  Card.Twice → 4
  Card.Size → 2
  {Card, [Twice = 9], 1}.Twice → { 4,9,error }
  [Size = 7; Up = parent.Size; Top = .Size].Up → 1
  TARGET["Extra"] → 30
  Items[2] → error
  CurrentTime → 1700000000`,
  adOf("[Size = 1; Items = {Size, TARGET.Size}]"),
  adOf("[Size = 2; Extra = 30; Back = TARGET.Size; Own = Size; Card = [Twice = Size * 2]]"),
);
