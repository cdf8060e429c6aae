import {
  type AdRecord,
  type ClassAd,
  type Environment,
  evaluate,
  toField,
  toNumber,
} from "../languages/classad/index.ts";
import type { Config } from "../languages/config/index.ts";

interface Latch {
  readonly value: number | undefined;
  readonly since: number;
}

/** For each name in `STARTD_LATCH_EXPRS`, its value in a slot as `<Name>Value` and when that last changed as `<Name>Time`. */
export class Latches {
  private readonly bySlotAndName = new Map<string, Latch>();

  constructor(private readonly env: Environment) {}

  attributesFor(slot: ClassAd, config: Config): AdRecord {
    const attributes: AdRecord = {};
    for (const name of config.list("STARTD_LATCH_EXPRS")) {
      const expr = config.expr(name);
      if (expr) attributes[name] = toField(expr);
      const number = toNumber(
        expr ? evaluate(expr, slot, undefined, this.env) : slot.evaluate(name, undefined, this.env),
      );
      const { value, since } = this.latch(
        `${slot.number("SlotID")} ${name}`,
        number === undefined ? number : Math.trunc(number),
      );
      if (value === undefined) continue;
      attributes[`${name}Time`] = since;
      if (expr && expr.kind !== "literal") attributes[`${name}Value`] = value;
    }
    return attributes;
  }

  private latch(key: string, value: number | undefined): Latch {
    const last = this.bySlotAndName.get(key);
    const latch = last && last.value === value ? last : { value, since: this.env.nowSeconds() };
    this.bySlotAndName.set(key, latch);
    return latch;
  }
}
