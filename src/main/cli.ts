import { dispatch } from "../cli/dispatch.ts";
import { catalog } from "./catalog.ts";

/** What every launcher calls, with the name of the command that it stands for. */
export async function main(program: string): Promise<void> {
  process.exitCode = await dispatch(catalog, program, process.argv.slice(2));
}
