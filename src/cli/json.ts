import { type Arguments, type Option, print } from "../client/command.ts";

export const JSON_OPTION = { json: { help: "Print the result as JSON" } } as const satisfies Record<string, Option>;

export function asJson(data: object): string {
  return `${JSON.stringify(data, undefined, 2)}\n`;
}

/** Prints the one or the other, and returns the exit status. */
export function printResult(args: Arguments, data: object, text: string): number {
  print(args.has("json") ? asJson(data) : text);
  return 0;
}

/** Where what happens on the way is told. With `--json`, the result is all that is printed. */
export function narrator(args: Arguments): (text: string) => void {
  return args.has("json") ? () => {} : print;
}
