import { type Arguments, type Option, print } from "../client/command.ts";

export const JSON_OPTION = { json: { help: "Print the result as JSON" } } as const satisfies Record<string, Option>;

export function asJson(data: object): string {
  return `${JSON.stringify(data, undefined, 2)}\n`;
}

/** Prints the result as JSON or as text, and returns the exit status. */
export function printResult(args: Arguments, data: object, text: string): number {
  print(args.has("json") ? asJson(data) : text);
  return 0;
}

/** Prints progress messages. With `--json`, the result is all that is printed. */
export function narrator(args: Arguments): (text: string) => void {
  return args.has("json") ? () => {} : print;
}
