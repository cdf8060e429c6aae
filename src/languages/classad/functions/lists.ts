import { BINARY, isComposite, type Operation } from "../operators.ts";
import { type Datum, List } from "../runtime.ts";
import { ERROR, Real, toNumber } from "../scalar.ts";
import { type Builtin, type Builtins, eager, strict } from "./builtin.ts";

const COMPARISONS = new Map<Datum, Operation>([
  ["<", BINARY["<"]],
  ["<=", BINARY["<="]],
  ["==", BINARY["=="]],
  ["!=", BINARY["!="]],
  [">", BINARY[">"]],
  [">=", BINARY[">="]],
  ["is", BINARY["=?="]],
  ["isnt", BINARY["=!="]],
]);

/** A function of a list's numbers. Undefined items are skipped. */
function summary(summarize: (numbers: Datum[]) => Datum): Builtin {
  const builtin = strict(1, 1, ([list]) => {
    if (!(list instanceof List)) return ERROR;
    const numbers = list.values().filter((item) => item !== undefined);
    return numbers.every((item) => toNumber(item) !== undefined) ? summarize(numbers) : ERROR;
  });
  return { ...builtin, pure: true };
}

function sum(numbers: Datum[]): Datum {
  return numbers.length === 0 ? 0 : numbers.reduce((total, item) => BINARY["+"](total, item));
}

function extreme(beats: Operation): Builtin {
  return summary((numbers) => {
    const best = numbers.reduce((leader, item) => (beats(item, leader) === true ? item : leader), numbers[0]);
    if (numbers.some((item) => item instanceof Real)) return new Real(toNumber(best) ?? 0);
    return typeof best === "boolean" && numbers.length > 1 ? Number(best) : best;
  });
}

function contains(list: Datum, wanted: Datum, matches: Operation): Datum {
  if (!(list instanceof List) || isComposite(wanted)) return ERROR;
  for (let index = 0; index < list.length; index++) {
    if (matches(list.at(index), wanted) === true) return true;
  }
  return false;
}

/** `decisive` is the outcome of one comparison that settles the whole. */
function compareEach(decisive: boolean): Builtin {
  return eager(3, 3, ([operator, list, other]) => {
    if (operator === undefined) return undefined;
    const comparison = COMPARISONS.get(operator);
    if (!comparison) return ERROR;
    if (!(list instanceof List)) return list === undefined ? undefined : ERROR;
    for (let index = 0; index < list.length; index++) {
      const outcome = comparison(list.at(index), other);
      if (outcome === ERROR) return ERROR;
      if ((outcome === true) === decisive) return decisive;
    }
    return !decisive;
  });
}

export const LIST_FUNCTIONS: Builtins = {
  sum: summary(sum),
  avg: summary((numbers) => (numbers.length === 0 ? 0 : BINARY["/"](sum(numbers), new Real(numbers.length)))),
  min: extreme(BINARY["<"]),
  max: extreme(BINARY[">"]),
  member: strict(2, 2, ([wanted, list]) => contains(list, wanted, BINARY["=="])),
  identicalmember: eager(2, 2, ([wanted, list]) =>
    list === undefined ? undefined : contains(list, wanted, BINARY["=?="]),
  ),
  anycompare: compareEach(true),
  allcompare: compareEach(false),
};
