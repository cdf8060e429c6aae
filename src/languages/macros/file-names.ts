/** `$F<letters>(path)`: picks parts of a path, and quotes them. */
export function pathParts(letters: string, text: string, workingDirectory?: string): string {
  const has = (letter: string): boolean => letters.includes(letter);
  let path = unquoted(text);
  if (has("f") && workingDirectory && !path.startsWith("/")) {
    path = `${workingDirectory.replace(/\/$/, "")}/${path.replace(/^\.\//, "")}`;
  }
  if (has("u")) path = path.replaceAll("\\", "/");
  const picked = /[pdnx]/.test(letters) ? pick(letters, path) : path;
  const quote = has("q") ? (has("a") ? "'" : '"') : "";
  return quote + (has("w") ? picked.replaceAll("/", "\\") : picked) + quote;
}

export function baseName(path: string, suffix = ""): string {
  const name = pathParts("nx", path);
  return suffix !== "" && name.endsWith(suffix) ? name.slice(0, -suffix.length) : name;
}

function unquoted(text: string): string {
  const isQuoted = text.length > 1 && text[0] === text.at(-1) && (text[0] === '"' || text[0] === "'");
  return isQuoted ? text.slice(1, -1) : text;
}

function pick(letters: string, path: string): string {
  const has = (letter: string): boolean => letters.includes(letter);
  const nameStart = path.lastIndexOf("/") + 1;
  const dot = path.lastIndexOf(".");
  const extensionStart = dot > nameStart ? dot : path.length;
  const folder = folderPart(letters, path.slice(0, nameStart));
  if (has("n") || (has("x") && /[pd]/.test(letters))) {
    return folder + path.slice(nameStart, has("x") ? undefined : extensionStart);
  }
  if (has("x")) return path.slice(extensionStart + (has("b") ? 1 : 0));
  return has("b") ? folder.replace(/\/$/, "") : folder;
}

/** Each `d` keeps one more folder, counting from the last. */
function folderPart(letters: string, folder: string): string {
  const kept = letters.split("d").length - 1;
  if (kept === 0) return letters.includes("p") ? folder : "";
  return folder
    .split("/")
    .slice(-kept - 1)
    .join("/");
}
