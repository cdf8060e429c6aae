import { expect, test } from "vitest";
import { readScenario } from "../../../src/simulation/scenario/read.ts";
import { resultsOf } from "../../support/scenario.ts";

const SOUND = `duration: 1d
machines:
  - name: node
    count: 2
    cpus: 8
arrivals:
  - user: ann
    runs_for: 1h
`;
const read = (text) => readScenario(text, "s.yaml");
const edited = (from, to) => SOUND.replace(from, to);

test.each([
  ["90s", 90],
  ["1h30m", 5400],
  ["1.5 hours", 5400],
  ["2 Days 1 min", 172_860],
  ["1w", 604_800],
])("%s is a time", (text, seconds) => {
  expect(read(edited("1d", text)).seconds).toBe(seconds);
});

test("sizes, rates and ranges are read as people write them", () => {
  const { machines, arrivals } = read(
    edited("cpus: 8", 'cpus: "8"\n    memory: 1.5 GiB\n    disk: 2048\n    gpus:').replace(
      "1h",
      "1h..2h\n    rate: 4 per day",
    ),
  );
  expect(machines).toMatchObject([{ hosts: ["node1", "node2"], cpus: 8, memoryMiB: 1536, diskKiB: 2048, gpus: 0 }]);
  expect(arrivals).toMatchObject([
    { gap: { kind: "random", seconds: 21_600 }, runTime: { minSeconds: 3600, maxSeconds: 7200 } },
  ]);
});

test("anchors and merges spare repeating an entry", () => {
  const { arrivals } = read(`${edited("- user", "- &usual\n    user")}  - { <<: *usual, user: bob }`);
  expect(arrivals.map(({ user, runTime }) => [user.name, runTime.maxSeconds])).toEqual([
    ["ann", 3600],
    ["bob", 3600],
  ]);
});

test.each([
  ["an empty file", "", /^s.yaml:1: duration is missing/],
  ["a list", "- a", /^s.yaml:1: a scenario cannot be this list/],
  ["a tab", edited("    cpus", "\tcpus"), /^s.yaml:5: this is not valid YAML.*indent with spaces/s],
  ["a repeated key", `${SOUND}duration: 2d`, /^s.yaml:9: .*keep one/s],
  ["an unknown alias", edited("8", "*big"), /not valid YAML.*big/],
  ["a misspelt key", edited("cpus", "cpu"), /^s.yaml:5: there is no key called cpu here.*did you mean cpus\?/s],
  ["a missing key", edited("    runs_for: 1h\n", ""), /^s.yaml:7: runs_for is missing.*write a time/s],
  ["a time with no unit", edited("1h", "60"), /^s.yaml:8: runs_for cannot be "60"/],
  ["a bad time in a list", edited(" 1h", "\n      - 1h\n      - soon"), /^s.yaml:10: runs_for cannot be "soon"/],
  ["a range that runs backwards", edited("1h", "2h to 1h"), /^s.yaml:8: runs_for cannot be/],
  ["a fraction of a core", edited("8", "0.5"), /^s.yaml:5: cpus cannot be "0.5".*whole number/s],
  [
    "a name taken twice",
    edited("arrivals", "  - {name: node2, cpus: 1}\narrivals"),
    /^s.yaml:6: the name node2 is taken/,
  ],
  ["an undeclared user", `${SOUND}users:\n  anne:`, /^s.yaml:7: ann is not among the users.*anne\?/s],
  ["jobs after the end", `${SOUND}    at: 2d`, /^s.yaml:9: these jobs would come after the end/],
  ["too many jobs", `${SOUND}    rate: 1000/s`, /^s.yaml:7: this makes more than 2000000 jobs/],
  ["an unknown machine", `${SOUND}orders:\n  - {at: 1h, drain: node3}`, /^s.yaml:10: no machine is called node3/],
  ["a cap with no size", `${SOUND}orders:\n  - {at: 1h, cap: node}`, /^s.yaml:10: this cap has no size/],
  ["another order's term", `${SOUND}orders:\n  - {at: 1h, drain: node, cpus: 1}`, /^s.yaml:10: a drain has no cpus/],
  ["config lines that YAML joins", `${SOUND}config:\n  A = 1\n  B = 2`, /^s.yaml:9: YAML would join.*config: \|/s],
  ["a bad line of config", `${SOUND}config: |\n  A = 1\n  START = (true`, /^s.yaml:11: .*START/],
  [
    "a bad knob in a variant",
    `${SOUND}compare:\n  a:\n  b: |\n\n    PRIORITY_HALFLIFE = long`,
    /^s.yaml:13: .*PRIORITY_HALFLIFE/,
  ],
  [
    "slots that do not fit",
    edited("cpus: 8", "cpus: 8\n    config: NUM_SLOTS = 9"),
    /^s.yaml:6: the slots need 9 Cpus/,
  ],
  [
    "a bad submit command",
    `${SOUND}    submit: |\n      priority = 1\n      requirements = (`,
    /^s.yaml:11: .*requirements/i,
  ],
  ["a queue statement", `${SOUND}    submit: queue 5`, /^s.yaml:9: submit cannot have a queue statement/],
  ["a command in the config", `${SOUND}config: |\n  include command : /bin/true`, /^s.yaml:10: .*cannot run commands/],
])("%s is refused with its line", async (_, text, message) => {
  await expect(resultsOf(text)).rejects.toThrow(message);
});
