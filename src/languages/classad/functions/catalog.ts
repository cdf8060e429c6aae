import { keyOf } from "../names.ts";
import type { Builtin, Builtins } from "./builtin.ts";
import { JOB_FUNCTIONS } from "./jobs.ts";
import { LIST_FUNCTIONS } from "./lists.ts";
import { NUMBER_FUNCTIONS } from "./numbers.ts";
import { REFLECTION_FUNCTIONS } from "./reflection.ts";
import { REGEXP_FUNCTIONS } from "./regexps.ts";
import { STRING_LIST_FUNCTIONS } from "./string-lists.ts";
import { STRING_FUNCTIONS } from "./strings.ts";
import { TIME_FUNCTIONS } from "./times.ts";
import { TYPE_FUNCTIONS } from "./types.ts";
import { VERSION_FUNCTIONS } from "./versions.ts";

const BUILTINS: Builtins = {
  ...TYPE_FUNCTIONS,
  ...NUMBER_FUNCTIONS,
  ...LIST_FUNCTIONS,
  ...STRING_FUNCTIONS,
  ...STRING_LIST_FUNCTIONS,
  ...REGEXP_FUNCTIONS,
  ...VERSION_FUNCTIONS,
  ...TIME_FUNCTIONS,
  ...REFLECTION_FUNCTIONS,
  ...JOB_FUNCTIONS,
};

export function findBuiltin(name: string): Builtin | undefined {
  const key = keyOf(name);
  const builtin = Object.hasOwn(BUILTINS, key) ? BUILTINS[key] : undefined;
  return (builtin?.spelling ?? name) === name ? builtin : undefined;
}
