import { expect, test } from "vitest";
import { processorFacts } from "../../src/agent/linux/discovery.ts";

const V2 = "lm cx16 lahf_lm popcnt sse4_1 sse4_2 ssse3";
const V3 = `${V2} abm avx avx2 bmi1 bmi2 f16c fma movbe xsave`;
const V4 = `${V3} avx512bw avx512cd avx512dq avx512f avx512vl`;
const core = (flags) =>
  `cpu family\t: 6\nmodel name\t: 12 Cores\nmodel\t\t: 85\ncache size\t: 25344 KB\nflags\t\t: ${flags}\nvmx flags\t: ept\n\n`;

test.each([
  ["lm sse2", 1],
  [V2, 2],
  [V3.replace(" fma", " fma4"), 2],
  [V3, 3],
  [V4, 4],
])("the flags %s are level %d", (flags, level) => {
  expect(processorFacts(core(flags)).Microarch).toBe(`x86_64-v${level}`);
});

test("a feature counts only if every core has it", () => {
  expect(processorFacts(core(V4) + core(V2))).toEqual({
    CpuFamily: 6,
    CpuModelNumber: 85,
    CpuCacheSize: 25344,
    Microarch: "x86_64-v2",
    has_ssse3: true,
    has_sse4_1: true,
    has_sse4_2: true,
  });
});

test("an ARM processor has none of them", () => {
  expect(processorFacts("processor\t: 0\nFeatures\t: fp asimd\nCPU part\t: 0xd0c\n")).toEqual({});
});
