import { type Main, mainOf } from "../cli/dispatch.ts";
import { catalog } from "./catalog.ts";

export const main: Main = mainOf(catalog);
