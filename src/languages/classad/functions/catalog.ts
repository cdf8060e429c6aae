import { keyOf } from "../names.ts";
import { type Builtin, type Builtins, eager } from "./builtin.ts";
import { LIST_FUNCTIONS } from "./lists.ts";
import { NUMBER_FUNCTIONS } from "./numbers.ts";
import { STRING_FUNCTIONS } from "./strings.ts";
import { TYPE_FUNCTIONS } from "./types.ts";

const BUILTINS: Builtins = {
  ...TYPE_FUNCTIONS,
  ...NUMBER_FUNCTIONS,
  ...LIST_FUNCTIONS,
  ...STRING_FUNCTIONS,
  time: { ...eager(0, 0, (_, scope) => Math.floor(scope.environment.nowSeconds())), volatileBelow: 1 },
};

export function findBuiltin(name: string): Builtin | undefined {
  const key = keyOf(name);
  return Object.hasOwn(BUILTINS, key) ? BUILTINS[key] : undefined;
}
