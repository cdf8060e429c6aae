import { recall, remember, Store } from "../data/store.ts";

type Theme = "light" | "dark";

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = (): Theme => (prefersDark.matches ? "dark" : "light");

export const theme = new Store<Theme>(systemTheme());

function show(shown: Theme): void {
  document.documentElement.dataset.theme = shown;
  theme.set(shown);
}

export function followTheme(): void {
  const showChosen = (): void => {
    const chosen = recall("theme");
    show(chosen === "light" || chosen === "dark" ? chosen : systemTheme());
  };
  showChosen();
  prefersDark.addEventListener("change", showChosen);
}

/** To switch back to the system's theme is to follow the system again. */
export function switchTheme(): void {
  const other = theme.get() === "dark" ? "light" : "dark";
  remember("theme", other === systemTheme() ? undefined : other);
  show(other);
}

/** A canvas knows no custom properties. The result has the form `rgb(R, G, B)`. */
export function resolveColour(colour: string): string {
  const probe = document.body.appendChild(document.createElement("span"));
  probe.style.color = colour;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}
