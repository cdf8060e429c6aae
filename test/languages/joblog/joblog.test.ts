import fc from "fast-check";
import { describe, expect, test } from "vitest";
import {
  type EventBody,
  formatEvent,
  formatEvents,
  type LogEvent,
  LogReader,
  transcribe,
} from "../../../src/languages/joblog/index.ts";

const AT_MS = new Date(2026, 2, 1, 14, 5, 9, 42).getTime();
const effort = { userSeconds: 90_061.7, systemSeconds: 2, bytesSent: 10, bytesReceived: 20 };
const resources = [
  { name: "Cpus", used: 0.5, requested: 1, allocated: 1 },
  { name: "Memory", requested: 64, allocated: 128 },
];
const event = (body: EventBody): LogEvent => ({ cluster: 7, proc: 1234, atMs: AT_MS, ...body });
const read = (text: string) => new LogReader().push(Buffer.from(text));
const held = event({ kind: "held", reason: "a < b", code: 13, subcode: 2 });
const terminated = event({
  kind: "terminated",
  exit: { kind: "code", code: 3 },
  run: effort,
  total: effort,
  resources,
});

function everyKind(text: string): LogEvent[] {
  const crash = { kind: "signal", signal: 11, dumpedCore: true } as const;
  const bodies: EventBody[] = [
    { kind: "submit", host: text, notes: [text] },
    { kind: "execute", host: text, slotName: text },
    {
      kind: "evicted",
      run: effort,
      resources: [{ name: text, requested: 1, allocated: 1 }],
      exit: crash,
      reason: text,
    },
    { kind: "terminated", exit: crash, run: effort, total: effort, resources },
    { kind: "imageSize", imageKiB: 1, memoryMiB: 2, residentKiB: 3 },
    { kind: "exception", reason: text },
    { kind: "aborted", reason: text },
    { kind: "held", reason: text, code: 1, subcode: 0 },
    { kind: "released", reason: text },
    { kind: "reconnectFailed", reason: text, slotName: text },
  ];
  return bodies.map(event);
}

describe("formatting", () => {
  test("a text event has a padded header, a body and a closing line", () => {
    expect(formatEvent(held, "text")).toBe(
      "012 (007.1234.000) 2026-03-01 14:05:09 Job was held.\n\ta < b\n\tCode 13 Subcode 2\n...\n",
    );
  });

  test("a terminated event gives the exit, the times and a table of resources", () => {
    const lines = formatEvent(terminated, "text").split("\n");
    expect(lines.slice(1, 3)).toEqual([
      "\t(1) Normal termination (return value 3)",
      "\t\tUsr 1 01:01:01, Sys 0 00:00:02  -  Run Remote Usage",
    ]);
    expect(lines.slice(10, 13)).toEqual([
      "\tPartitionable Resources :    Usage  Request Allocated ",
      "\t   Cpus                 :     0.50        1         1 ",
      "\t   Memory (MB)          :                64       128 ",
    ]);
  });

  test("an XML event is an ad with escaped text", () => {
    const xml = formatEvent(held, "xml");
    expect(xml).toMatch(/^<c>\n {4}<a n="MyType"><s>JobHeldEvent<\/s><\/a>\n.*\n<\/c>\n$/s);
    expect(xml).toContain('<a n="EventTime"><s>2026-03-01T14:05:09.042</s></a>');
    expect(xml).toContain('<a n="HoldReason"><s>a &lt; b</s></a>');
  });

  test("a line stays within what HTCondor's reader takes", () => {
    const text = formatEvent(event({ kind: "aborted", reason: "語".repeat(100_000) }), "text");
    expect(Buffer.byteLength(text)).toBeLessThan(8192);
  });
});

describe.each(["text", "xml"] as const)("reading %s", (format) => {
  test("no text of a user's forges or hides an event, however the log is cut up", () => {
    const parts = [
      "\n",
      "\r",
      "\u2028",
      "...",
      "</c>",
      "<c>",
      "é",
      "\0",
      "005 (001.000.000) ",
      formatEvent(terminated, format),
    ];
    const text = fc.array(fc.constantFrom(...parts), { maxLength: 6 }).map((chosen) => chosen.join(""));
    const property = fc.property(text, fc.integer({ min: 20, max: 900 }), (userText, step) => {
      const events = everyKind(userText);
      const log = Buffer.from(events.map((one) => formatEvent(one, format)).join(""));
      const reader = new LogReader();
      const found = [];
      for (let at = 0; at < log.length; at += step) found.push(...reader.push(log.subarray(at, at + step)));
      expect(found.map(({ kind, cluster, proc }) => [kind, cluster, proc])).toEqual(
        events.map(({ kind }) => [kind, 7, 1234]),
      );
      expect(found.map((one) => one.text).join("")).toBe(log.toString());
    });
    fc.assert(property, { seed: 1, numRuns: 100 });
  });

  test("exits, reasons and hosts come back", () => {
    const log = [terminated, ...everyKind("<é & x>")].map((one) => formatEvent(one, format)).join("");
    expect(read(log).map(({ exit, reason, host }) => exit ?? reason ?? host)).toEqual([
      { kind: "code", code: 3 },
      "<é & x>",
      "<é & x>",
      undefined,
      { kind: "signal", signal: 11, dumpedCore: true },
      undefined,
      "<é & x>",
      "<é & x>",
      "<é & x>",
      "<é & x>",
      undefined,
    ]);
  });

  test("junk and an unfinished event are passed over", () => {
    const unfinished = formatEvent(terminated, format).split("\n").slice(0, 5).join("\n");
    expect(read(`junk\n...\n${unfinished}\n${formatEvent(held, format)}`)).toMatchObject([
      { kind: "held", number: 12 },
    ]);
  });

  test("an event can be transcribed to JSON", () => {
    const style = { form: "json", showsYear: false, inUtc: false } as const;
    const [hold, end] = read(formatEvent(held, format) + formatEvent(terminated, format)).map((one) =>
      JSON.parse(transcribe(one, style, 1999)),
    );
    expect(hold).toEqual({
      MyType: "JobHeldEvent",
      EventTypeNumber: 12,
      EventTime: "2026-03-01T14:05:09",
      Cluster: 7,
      Proc: 1234,
      Subproc: 0,
      HoldReason: "a < b",
      HoldReasonCode: 13,
      HoldReasonSubCode: 2,
    });
    expect(end).toMatchObject({ TerminatedNormally: true, ReturnValue: 3, SentBytes: 10 });
  });
});

test("events that only HTCondor writes, old dates and nested ads are read", () => {
  const log =
    "035 (012.003.000) 03/01 14:05:09 Cluster submitted from host: <1.2.3.4:9618>\n...\n" +
    '<c>\n    <a n="ToE"><c>\n        <a n="Proc"><i>9</i></a>\n    </c></a>\n' +
    '    <a n="Cluster"><i>4</i></a>\n    <a n="Proc"><i>1</i></a>\n    <a n="EventTypeNumber"><i>9</i></a>\n</c>\n';
  expect(read(log)).toMatchObject([
    { kind: "other", number: 35, cluster: 12, proc: 3 },
    { kind: "aborted", cluster: 4, proc: 1 },
  ]);
});

test("events that are formatted together read as each would alone", () => {
  const submit = event({ kind: "submit", host: "here", notes: ["a note"] });
  const changes = [{ proc: 5 }, { cluster: 8 }, { atMs: AT_MS + 1000 }, { host: "there" }, { notes: [] }];
  const events = [...changes.flatMap((change) => [submit, { ...submit, ...change }]), held, submit];
  expect(formatEvents(events, "text")).toEqual(events.map((one) => formatEvent(one, "text")));
});
