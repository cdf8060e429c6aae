import type { Concern } from "../../protocol/http/views.ts";
import type { Machines, PoolMachine } from "../machines/machines.ts";
import { counted, describeOrder, timeOf } from "../why/phrases.ts";

interface Trouble extends Pick<Concern, "kind" | "constraint"> {
  readonly phrase: string;
  readonly afflicts: (machine: PoolMachine) => boolean;
  readonly detailOf: (machine: PoolMachine) => string;
}

const TROUBLES: readonly Trouble[] = [
  {
    kind: "silent",
    phrase: "out of touch",
    constraint: "OutOfTouch =?= true",
    afflicts: ({ link }) => !link,
    detailOf: ({ lastHeardMs }) => `It was last heard from at ${timeOf(lastHeardMs)}.`,
  },
  {
    kind: "quarantined",
    phrase: "in quarantine",
    constraint: "Quarantined =?= true",
    afflicts: ({ orders }) => orders.quarantine !== undefined,
    detailOf: ({ orders: { quarantine } }) => (quarantine ? `It is ${describeOrder(quarantine)}.` : ""),
  },
  {
    kind: "unfit",
    phrase: "unfit to start jobs",
    constraint: "UnfitReason =!= undefined",
    afflicts: ({ unfit }) => unfit !== undefined,
    detailOf: ({ unfit = "" }) => unfit,
  },
];

/** A machine that has been gone for so long that it has no slots is left to the map. */
export function machineConcerns(machines: Machines): Concern[] {
  const listed = [...machines.all].filter(({ slots }) => slots.length > 0);
  return TROUBLES.flatMap(({ kind, phrase, constraint, afflicts, detailOf }) => {
    const troubled = listed.filter(afflicts);
    const [example] = troubled;
    if (!example) return [];
    const count = troubled.length;
    const sentence = `${counted(count, "machine")} ${count === 1 ? "is" : "are"} ${phrase}.`;
    return { kind, count, sentence, example: example.name, detail: detailOf(example), constraint };
  });
}
