export { jobOpenFilesLimit, noteOpenFilesLimit } from "./system.ts";
