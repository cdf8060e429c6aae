import { BINARY } from "../operators.ts";
import { type Datum, List, type Scope } from "../runtime.ts";
import { ERROR, isInteger, Real, toNumber, truncate } from "../scalar.ts";
import { type Builtin, type Builtins, eager, MANY } from "./builtin.ts";
import { convertToNumber } from "./types.ts";

function rounding(round: (real: number) => number): Builtin {
  return eager(1, 1, ([value]) => {
    if (isInteger(value)) return value;
    const number = convertToNumber(value);
    return number === undefined ? ERROR : truncate(round(number));
  });
}

function roundHalfToEven(real: number): number {
  const rounded = Math.round(real);
  return rounded - real === 0.5 && rounded % 2 !== 0 ? rounded - 1 : rounded;
}

function power([base, exponent]: Datum[]): Datum {
  const x = convertToNumber(base);
  const y = convertToNumber(exponent);
  if (x === undefined || y === undefined) return ERROR;
  const result = x === 1 ? 1 : x ** y;
  return isInteger(base) && isInteger(exponent) && y >= 0 ? truncate(Math.round(result)) : new Real(result);
}

function quantize([value, steps]: Datum[]): Datum {
  const wanted = convertToNumber(value);
  if (wanted === undefined) return ERROR;
  if (!(steps instanceof List)) return roundUpToMultiple(value, wanted, steps);
  let step: Datum;
  for (let index = 0; index < steps.length; index++) {
    step = steps.at(index);
    const size = convertToNumber(step);
    if (size === undefined) return ERROR;
    if (size >= wanted) return step;
  }
  return steps.length === 0 ? value : roundUpToMultiple(value, wanted, step);
}

function roundUpToMultiple(value: Datum, wanted: number, step: Datum): Datum {
  const size = convertToNumber(step);
  if (size === undefined) return ERROR;
  if (Math.abs(size) < 1e-8) return value;
  if (!isInteger(value) || !isInteger(step)) return new Real(Math.ceil(wanted / size) * size);
  return BINARY["*"](BINARY["/"](BINARY["+"](value, BINARY["-"](step, 1)), step), step);
}

function random(values: Datum[], { environment }: Scope): Datum {
  const bound = values.length === 0 ? new Real(1) : values[0];
  const limit = toNumber(bound);
  if (limit === undefined || typeof bound === "boolean" || !(limit > 0)) return ERROR;
  const drawn = environment.random() * limit;
  return bound instanceof Real ? new Real(drawn) : truncate(drawn);
}

export const NUMBER_FUNCTIONS: Builtins = {
  floor: rounding(Math.floor),
  ceiling: rounding(Math.ceil),
  ceil: rounding(Math.ceil),
  round: rounding(roundHalfToEven),
  pow: eager(2, 2, power),
  quantize: { ...eager(2, 2, quantize), pure: true },
  random: { ...eager(0, 1, random), volatileBelow: MANY },
};
